import json
import os
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import stallmap
from stallmap.model.export_format import FIRST_TABLES


@pytest.fixture
def exported(fixtures, tmp_path):
    stallmap.export(fixtures / "aicb", tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize("table", FIRST_TABLES)
def test_a_version_1_export_opens_whole(fixtures, table):
    folder = fixtures.parent / "spine" / "export_v1"
    saved = pl.read_parquet(folder / f"{table}.parquet")
    assert saved.height > 0
    opened = stallmap.load(folder).table(table).select(saved.columns)
    assert_frame_equal(opened, saved, check_row_order=False)


def test_one_table_alone_says_what_is_missing(exported):
    profile = stallmap.load(exported / "collectives.parquet")
    assert len(profile.runs) == 2
    assert "the rest of its export was not read: spans, steps" in profile.warnings[0]


def test_a_folder_whose_name_is_not_utf8_takes_an_export(fixtures, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    stallmap.export(fixtures / "aicb", folder)
    assert_frame_equal(stallmap.load(folder).spans, stallmap.load(fixtures / "aicb").spans)


def test_two_exports_stay_apart(exported, tmp_path):
    shutil.copytree(exported, tmp_path / "again")
    assert {"out/timed_log.csv", "again/timed_log.csv"} < set(stallmap.load(tmp_path).runs)


def test_a_newer_version_is_refused(exported):
    path = exported / "steps.parquet"
    mark = json.dumps({"version": 99, "table": "steps"})
    pl.read_parquet(path.read_bytes()).write_parquet(path, metadata={"stallmap": mark})
    with pytest.raises(stallmap.InputError, match=r"version 99.*upgrade stallmap"):
        stallmap.load(path)


@pytest.mark.parametrize("with_ids", [True, False])
def test_tables_of_two_exports_are_not_taken_for_one(with_ids, fixtures, tmp_path, monkeypatch):
    if not with_ids:
        monkeypatch.setattr("secrets.token_hex", lambda _: None)
    for name in ("2-ddp-healthy", "2-ddp-input"):
        shutil.copytree(fixtures / "faults" / name, tmp_path / "run", dirs_exist_ok=True)
        stallmap.export(tmp_path / "run", tmp_path / name)
    assert stallmap.diagnose(tmp_path / "2-ddp-input")[0].kind == "input"
    shutil.copy(tmp_path / "2-ddp-healthy" / "steps.parquet", tmp_path / "2-ddp-input")
    with pytest.raises(stallmap.InputError, match="different exports"):
        stallmap.load(tmp_path / "2-ddp-input")
