"""Real data for the examples, from Debian's packages. They are unpacked, not installed."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import ROOT, workspace
from stallmap.tune.pipeline import Pipeline, pipeline_in_file

BY_SAMPLE, BATCHED = "make_pipeline", "make_batched"


@dataclass(frozen=True)
class Example:
    name: str
    package: str
    pattern: str
    searched_items: int
    """Few enough that the whole grid takes a minute or two."""
    forms: tuple[str, ...] = (BY_SAMPLE, BATCHED)
    """The functions in its file that make a pipeline."""

    @property
    def file(self) -> Path:
        return ROOT / "examples" / f"{self.name}.py"

    def folder(self, copies: int = 1) -> Path:
        """The package's files, each under `copies` names."""
        folder = workspace("tune") / f"{self.name}-x{copies}"
        if folder.is_dir():
            return folder
        scratch = Path(tempfile.mkdtemp(dir=folder.parent))
        files = sorted(self._download(scratch) if copies == 1 else self.folder().iterdir())
        for number, file in enumerate(files * copies):
            os.link(file, scratch / f"{number:05}{file.suffix}")
        return scratch.rename(folder)

    def pipeline(self, form: str = BY_SAMPLE) -> Pipeline:
        return pipeline_in_file(f"{self.file}:{form}", [str(self.folder())])

    def shards(self, label: str) -> Path:
        return workspace("tune") / f"{self.name}-{label}"

    def _download(self, scratch: Path) -> list[Path]:
        unpacked = workspace("tune") / self.package
        if not unpacked.is_dir():
            fetch = ["apt-get", "download", "-qq", self.package]
            if subprocess.run(fetch, cwd=scratch, check=False).returncode:
                raise SystemExit(f"cannot fetch {self.package}; run `apt-get update` first")
            [archive] = scratch.glob("*.deb")
            subprocess.run(["dpkg-deb", "-x", archive, scratch / "unpacked"], check=True)
            archive.unlink()
            (scratch / "unpacked").rename(unpacked)
        return [file for file in unpacked.rglob(self.pattern) if not file.is_symlink()]


EXAMPLES = {
    example.name: example
    for example in (
        Example("images", "opencv-doc", "*.jpg", 128, (BY_SAMPLE,)),
        Example("audio", "asterisk-core-sounds-en-wav", "*.wav", 256),
        Example("text", "python3.11-doc", "*.html", 32),
        Example("tokens", "python3.11-doc", "*.txt", 256),
    )
}
