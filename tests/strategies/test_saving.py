import os
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import stallmap
from stallmap.topics.strategies.writer import write_presto


def as_notebook(path):
    return pd.read_csv(path, dtype={"ueid": str})


@pytest.mark.parametrize("name", ["oldest_layout.csv", "caches.csv", "images/runs.csv"])
def test_a_run_table_is_saved_as_it_came(presto, tmp_path, name):
    runs, activity = stallmap.strategies(presto / name).save_presto(tmp_path)
    pd.testing.assert_frame_equal(as_notebook(runs), as_notebook(presto / name))
    assert as_notebook(activity).empty
    again = stallmap.load(tmp_path)
    assert (again.warnings, len(again.runs), len(again.sources)) == ((), 1, 2)


def test_activity_is_saved_as_it_came_under_prestos_names(presto, tmp_path):
    paths = stallmap.strategies(presto / "images").save_presto(tmp_path, "cats")
    assert [os.path.basename(path) for path in paths] == [
        f"cats_2024-05-08-14:30:00_{table}_samples-4000_threads-2-4-8.csv"
        for table in ("cum-df", "cum-dstat-df")
    ]
    pd.testing.assert_frame_equal(
        as_notebook(paths[1]), as_notebook(presto / "images/activity.csv")
    )


def test_layouts_are_combined_into_the_widest_and_no_activity_is_lost(presto, tmp_path):
    inputs = [presto / name for name in ("oldest_layout.csv", "caches.csv", "images/activity.csv")]
    runs, activity = map(as_notebook, stallmap.strategies(inputs).save_presto(tmp_path))
    assert runs.shape == (13, 18)
    pd.testing.assert_frame_equal(activity, as_notebook(inputs[2]))


def test_an_input_is_never_replaced(presto, tmp_path):
    stallmap.strategies(presto / "caches.csv").save_presto(tmp_path)
    with pytest.raises(stallmap.UsageError, match="one of the inputs"):
        stallmap.strategies(tmp_path).save_presto(tmp_path)


def test_text_from_a_file_neither_steers_the_name_nor_starts_a_formula(edited, tmp_path):
    path = edited(lambda text: text.replace("2024-05-06", "../../x").replace("2-decode", "=1+1"))
    runs, _ = stallmap.strategies(path).save_presto(tmp_path / "out")
    assert Path(runs).parent == tmp_path / "out"
    assert ",'=1+1," in Path(runs).read_text()


def test_trials_from_elsewhere_keep_their_cold_and_warm_passes(tmp_path):
    trials = pl.DataFrame(
        {
            "cache": ["cold", "cold", "warm", "warm"],
            "strategy": ["1-a", "1-a", "1-a", "2-b"],
            "offline_ns": [5 * 10**9, None, None, 10**9],
            "stored_bytes": [10**6, None, None, 10**6],
            "online_ns": [10**9, 2 * 10**9, 10**8, 4 * 10**9],
            "trial": list("wxyz"),
        }
    ).with_columns(threads=2, samples=100, compression=pl.lit("none"))
    counters = pl.DataFrame(
        {"trial": "x", "time_ns": [10**9, 2 * 10**9], "name": "cpu_busy", "value": 90.0}
    )
    write_presto(str(tmp_path), trials, counters)
    first, second = stallmap.strategies(tmp_path).table.to_dicts()
    assert (first["throughput_sps"], first["warm_throughput_sps"]) == (75, 1000)
    assert (first["offline_ns"], first["stored_bytes"], first["cpu_busy"]) == (5e9, 1e6, 90)
    assert (second["cache"], second["throughput_sps"]) == ("warm", 25)
