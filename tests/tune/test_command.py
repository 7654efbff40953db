import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stallmap.tune.pipeline import pipeline_in_file
from tests.tune.values import epoch

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = """
import dataclasses, functools, sys
from stallmap import Pipeline

@dataclasses.dataclass
class Power:
    exponent: int
    def __call__(self, n):
        print("working")
        return n ** self.exponent + offset()

@functools.cache
def offset(): return 1

print("loading")
numbers = Pipeline(range(int(sys.argv[1]))).step(Power(2), deterministic=True)
"""


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch, without_race):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_tune_finds_measures_builds_and_saves(cli):
    Path("mine.py").write_text(SCRIPT)
    options = ["--split", "Power", "--compression", "zstd", "--workers", "1", "--repeats", "1"]
    options += ["--build", "shards", "--jobs", "1", "-o", "results", "--presto", "presto"]
    result = cli("tune", "mine.py", "6", *options, "--json").json
    assert [row["strategy"] for row in result["strategies"]] == ["1-Power"]
    assert (result["shards"]["records"], result["shards"]["compression"]) == (6, "zstd")
    assert cli("strategies", "results", "--json").json[0]["threads"] == 1
    assert len(list(Path("presto").iterdir())) == 2
    loader = pipeline_in_file("mine.py:numbers", ["6"]).loader("shards", shuffle=False, workers=0)
    assert next(iter(loader)).tolist() == [1, 2, 5, 10, 17, 26]


def test_a_pipeline_with_nothing_to_store_still_gets_its_workers(cli):
    Path("mine.py").write_text("from stallmap import Pipeline\np = Pipeline(range(9)).step(float)")
    outcome = cli("tune", "mine.py", "--repeats", "1", "--workers", "0")
    assert "nothing can be stored" in outcome.err
    assert "Use: pipeline.loader(workers=0)" in outcome.out


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (None, [], "mine.py: cannot read it"),
        ("x = (", [], "mine.py, line 1: SyntaxError"),
        ("\n1 / 0", [], "mine.py, line 2: ZeroDivisionError"),
        ("raise SystemExit('usage')", [], "SystemExit: usage"),
        ("x = 1", [], "it has no Pipeline at its top level"),
        ("def pipeline(): return 3", [], "it gives 'int', not a Pipeline"),
        ("def make_pipeline(folder): ...", [], "missing a required argument: 'folder'"),
        (SCRIPT + "more = numbers.step(str)", ["3"], "choose one as mine.py:NAME"),
        (SCRIPT.replace("return 1", "return 1 / 0"), ["3"], "division by zero (mine.py, line 10)"),
        (SCRIPT, ["3", "--workers", "two"], "--workers takes numbers"),
        (SCRIPT, ["3", "--cache", "hot"], "--cache takes cold, warm, memory"),
        (SCRIPT, ["3", "--repeats", "0"], "--repeats takes whole numbers from 1"),
        (SCRIPT, ["3", "--split", "blur"], "there is no split 'blur'"),
        (SCRIPT, ["3", "--weights", "1"], "--weights takes three numbers"),
        (SCRIPT, ["3", "--ray", "auto"], "it needs --build"),
        (SCRIPT, ["3", "--build-only"], "--build-only needs --build"),
        (SCRIPT, ["3", "--build", "mine.py"], "cannot write into"),
    ],
)
def test_bad_input_is_explained(cli, text, words, message):
    if text is not None:
        Path("mine.py").write_text(text)
    outcome = cli("tune", "mine.py", *words)
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())


def write_images(folder, rng):
    for name, shape in {"grey.png": (40, 50), "colour.JPG": (300, 280, 3)}.items():
        Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)).save(folder / name)
    return [(224, 224, 3)] * 2


def write_audio(folder, rng):
    for channels, width, frames in [(1, 1, 100), (1, 2, 1000), (2, 3, 1800)]:
        with wave.open(str(folder / f"{width}.wav"), "wb") as file:
            file.setparams((channels, width, 8000, frames, "NONE", ""))
            file.writeframes(rng.bytes(channels * width * frames))
    return [(11, 64), (21, 64)]


def write_text(folder, rng):
    (folder / "a.html").write_text(f"<script>{'x ' * 300}</script><p>{'caf&eacute; ' * 300}</p>")
    (folder / "empty.txt").touch()
    return [(256, 128)] * 2


def write_tokens(folder, rng):
    (folder / "a.txt").write_text(" ".join(map(str, range(400))))
    return [(2, 256)] * 2


@pytest.mark.usefixtures("probe_in_process")
@pytest.mark.parametrize("write", [write_images, write_audio, write_text, write_tokens])
def test_each_example_builds_and_loads(cli, tmp_path, write):
    shapes = write(tmp_path, np.random.default_rng(0))
    example = str(EXAMPLES / f"{write.__name__.removeprefix('write_')}.py")
    outcome = cli("tune", example, tmp_path, "--build", "shards", "--build-only", "--jobs", "1")
    assert "2 records" in outcome.out
    pipeline = pipeline_in_file(example, [str(tmp_path)])
    assert [np.shape(sample) for sample in pipeline.samples()] == shapes
    assert epoch(pipeline, "shards") == epoch(pipeline)
    if write is not write_images:
        batched = pipeline_in_file(f"{example}:make_batched", [str(tmp_path)])
        [[ours], [theirs]] = (each.loader(workers=0, shuffle=False) for each in (batched, pipeline))
        assert [*map(np.shape, ours)] == [*map(np.shape, theirs)]
