"""The demo names real faults at their lines, and hands out its files."""

from pathlib import Path

import pytest

from stallmap.api.reporting import demo_path


def test_the_demo_names_each_fault_at_its_line(cli):
    report = cli("demo", "--json").json
    script = (demo_path() / "train.py").read_text().splitlines()
    metrics, loader = report["findings"][:2]
    assert metrics["title"].startswith("`log_metrics` (train.py:")
    assert "sorted(" in script[metrics["location"]["line"] - 1]
    assert (loader["cause"], loader["location"]["function"]) == ("loader", "make_spectrum")
    assert "np." in script[loader["location"]["line"] - 1]


def test_the_copy_gives_the_same_findings(cli):
    assert cli("demo", "--copy", "mine").code == 0
    assert Path("mine/train.py").read_text() == (demo_path() / "train.py").read_text()
    copied, shipped = (
        {finding["title"]: finding["gain"] for finding in cli(*words, "--json").json["findings"]}
        for words in (["report", "mine/recording"], ["demo"])
    )
    assert copied == pytest.approx(shipped)


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["."], "not empty"), (["train.py"], "it is a file"), (["new", "--json"], "no report")],
)
def test_a_copy_replaces_nothing(cli, words, cause):
    Path("train.py").write_text("mine")
    outcome = cli("demo", "--copy", *words)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("train.py", "mine")]
