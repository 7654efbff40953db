"""What every reader must pass. A new format's fixtures are found without being listed here."""

import codecs
import gzip
import os
import random
import shutil
from dataclasses import replace

import pytest

import stallmap
from stallmap.ingest.parsing import detect
from stallmap.io.source import Source
from stallmap.model.topic import formats
from tests.strangers.samples import (
    FILES,
    FIXTURES,
    SAMPLES,
    content,
    damaged,
    is_text,
    name_of,
    report_or_refusal,
    rows_of,
)

SAVED_AS = {
    "gzip": gzip.compress,
    "byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "UTF-16 with CRLF": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    "blank lines at the end": lambda data: data + b"\n\n",
}


def rows(folder, name, data):
    (folder / name).write_bytes(data)
    try:
        return rows_of(stallmap.load(folder / name, cache=False))
    except stallmap.InputError as error:  # some files mean nothing without their neighbours
        return error.cause
    finally:
        (folder / name).unlink()


def findings(profile):
    def rounded(finding):
        gains = {name: getattr(finding, name) for name in ("gain", "gain_low", "gain_high")}
        return replace(finding, **{name: gain and round(gain, 5) for name, gain in gains.items()})

    return set(map(rounded, stallmap.diagnose(profile)))


def test_every_format_has_fixtures():
    assert {*SAMPLES, "parquet_export"} == {form.name for form in formats()}


@pytest.mark.parametrize("path", list(filter(is_text, FILES)), ids=name_of)
def test_however_it_was_saved_it_reads_the_same(path, tmp_path):
    clean = rows(tmp_path, path.name, content(path))
    for how, save in SAVED_AS.items():
        assert rows(tmp_path, path.name, save(content(path))) == clean, how


@pytest.mark.parametrize("form", SAMPLES)
def test_the_name_does_not_decide_the_format(form, tmp_path):
    for path in SAMPLES[form]:
        renamed = tmp_path / "löss [1] *.html"
        renamed.write_bytes(path.read_bytes())
        assert form in [found.name for found in detect(Source.of(renamed))]


@pytest.mark.parametrize("form", SAMPLES)
def test_a_folder_whose_name_is_not_utf8(form, cli, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    shutil.copytree(SAMPLES[form][-1].parent, folder)
    report = cli("report", folder, "--json", "-o", folder / "report.html").json
    assert not any(file["failed"] for file in report["skipped_files"])
    assert all(r"caf\xe9" in source["path"] for source in report["sources"])


@pytest.mark.parametrize("folder", sorted({path.parent for path in FILES}), ids=name_of)
def test_an_export_gives_the_same_tables_and_findings(folder, tmp_path):
    original = stallmap.load(folder)
    stallmap.export(original, tmp_path / "export")
    again = stallmap.load(tmp_path / "export")
    assert sorted(again.runs) == sorted(original.runs)
    for run in original.runs:
        assert rows_of(again.only(run)) == rows_of(original.only(run))
    assert findings(again) == findings(original)


@pytest.mark.parametrize("path", FILES, ids=name_of)
def test_damage_gives_a_report_or_our_error(path, tmp_path):
    seeded = random.Random(name_of(path))
    for _ in range(4):
        (tmp_path / path.name).write_bytes(damaged(content(path), seeded))
        result = report_or_refusal(tmp_path / path.name)
        assert result.startswith(("<!doctype html>", str(tmp_path)))


def test_all_formats_in_one_folder_give_one_report(cli, open_report, tmp_path):
    report = cli("report", FIXTURES, "--json", "-o", "all.html").json
    assert {source["format"] for source in report["sources"]} == set(SAMPLES)
    assert not any(file["failed"] for file in report["skipped_files"])
    assert {finding["run"] for finding in report["findings"]} <= set(report["runs"])
    assert (tmp_path / "all.html").stat().st_size < 15e6
    page = open_report(tmp_path / "all.html", viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
