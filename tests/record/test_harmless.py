"""Whatever fails in the probe, the script's output, loss and exit code are as without it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
STRIDE = int(os.environ.get("STALLMAP_FAULT_STRIDE", "19"))
"""Set it to 1 to try every point, which takes a minute."""


def test_a_fault_in_the_probe_leaves_the_script_alone(tmp_path):
    command = [sys.executable, Path(__file__).with_name("injector.py"), str(STRIDE)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    alone, *losses = done.stdout.splitlines()
    assert (done.returncode, set(losses)) == (0, {alone})
    assert [line for line in done.stderr.splitlines() if not line.startswith("WARNING:")] == []
    assert len(losses) > 150 // STRIDE
