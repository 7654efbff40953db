"""An environment with the training frameworks that benchmarks run under."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import workspace

_INSTALLS = (
    ["torch==2.13.0", "setuptools", "wheel", "ninja"],
    ["transformers", "accelerate", "lightning", "py-spy"],
    ["--no-build-isolation", "deepspeed"],
)


def frameworks_python() -> Path:
    folder = workspace("frameworks") / "venv"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for words in _INSTALLS:
            pip = [python, "-m", "pip", "install", "--quiet", *words]
            subprocess.run(pip, check=True, env=os.environ | {"DS_BUILD_OPS": "0"})
        (folder / "ready").touch()
    return python
