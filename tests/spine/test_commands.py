import csv
import shutil
import subprocess
import sys

import pytest

import stallmap
from benchmarks.traces.generate import write_rank
from stallmap.cli.main import build_app
from stallmap.model.tables import SCHEMAS


@pytest.fixture
def log(fixtures, tmp_path):
    return shutil.copy(fixtures / "aicb" / "timed_log.csv", tmp_path / "log.csv")


def test_help_imports_no_table_or_chart_library():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stallmap", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"polars", "numpy", "plotly", "pandas", "jinja2", "torch"}


@pytest.mark.parametrize("command", [each.name for each in build_app().registered_commands])
def test_each_command_has_an_example(cli, command):
    assert f"Example: stallmap {command}" in " ".join(cli(command, "--help").out.split())


def test_every_public_name_can_be_imported():
    assert all(callable(getattr(stallmap, name)) for name in stallmap.__all__)


def test_json_has_the_documented_keys_and_writes_no_html(cli, log, tmp_path, tmp_path_factory):
    trace = tmp_path_factory.mktemp("trace") / "trace.json"
    write_rank(trace)
    report = cli("report", "log.csv", "--json").json
    assert report["schema"] == 1
    assert report["sources"] == [{"path": "log.csv", "format": "aicb", "skipped_records": 0}]
    finding_keys = {"run", "kind", "title", "rank", "stage", "gain", "basis", "evidence", "advice"}
    assert finding_keys <= set(report["findings"][0])
    (device,) = cli("report", trace, "--json").json["devices"]
    times = {f"{name}_ns" for name in ("span", "busy", "idle", "compute", "comm", "comm_exposed")}
    assert {"run", "rank", "device", *times} <= set(device)
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_one_bad_file_does_not_stop_the_others(cli, log, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "empty.csv").write_text(log.read_text().partition("\n")[0])
    (tmp_path / "notes.txt").write_text("not a profile")
    outcome = cli("report", ".")
    assert outcome.code == 0
    assert "empty.csv: it has an AICB header but no operations" in outcome.err
    assert "Skipped, as not profiles: notes.txt" in outcome.out


def test_finding_no_profile_names_the_formats(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("not a profile")
    outcome = cli("report", ".")
    assert outcome.code == 2
    assert all(word in outcome.err for word in ("notes.txt", "PyTorch", "AICB", "nccl-tests"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("report", "absent"), "absent: there is no such file"),
        (("report", "log.csv", "-o", "log.csv"), "log.csv is one of the inputs"),
        (("report", "log.csv", "--step-name", "("), "--step-name '(' is not a regular expression"),
        (("sql", "log.csv", "-q", "select * from nowhere"), "The tables are spans, steps"),
    ],
)
def test_bad_usage_is_named(cli, log, words, message):
    before = log.read_bytes()
    outcome = cli(*words)
    assert (outcome.code, log.read_bytes()) == (2, before)
    assert message in outcome.err


def test_sql_sees_every_table(cli, log):
    query = "select op, count(*) as n from collectives where step = 1 group by op order by n desc"
    assert cli("sql", log, "-q", query, "--json").json[0] == {"op": "broadcast", "n": 4}
    assert cli("sql", log, "-q", "select * from trials", "--json").json == []


def test_text_stays_text_in_the_terminal_sql_and_spreadsheets(cli, log, tmp_path):
    name = "=cmd()[bold]'; drop table spans --\x1b]0;title\x07"
    log.write_text(log.read_text().replace("forward.attention", name))
    printed = cli("comms", log).out
    assert "=cmd()[bold]" in printed
    assert not set(printed) & {"\x1b", "\x07"}
    assert {"name": name} in cli("sql", log, "-q", "select distinct name from spans", "--json").json
    assert cli("export", log, "--to", "csv", "-o", "out").code == 0
    assert {path.stem for path in (tmp_path / "out").iterdir()} == set(SCHEMAS)
    with (tmp_path / "out" / "spans.csv").open(newline="") as rows:
        assert f"'{name}" in {row["name"] for row in csv.DictReader(rows)}


def test_results_display_themselves_in_a_notebook(log):
    report = stallmap.build_report(log)
    blocks = [block for section in report.sections for block in section.blocks]
    chart = next(block for block in blocks if hasattr(block, "series"))
    assert "collectives" in report.profile._repr_html_()
    assert report.findings[0].title in report.findings[0]._repr_html_()
    assert all("<iframe" in shown._repr_html_() for shown in (report, report.sections[0], chart))
    assert report.profile.collectives.to_pandas()["bytes"].max() == 400_000_000
