"""Operations on a table small enough to check by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import stallmap
from stallmap import FeatureTable, Filling, UsageError
from stallmap.topics.features.names import guess_group

GAP = np.nan


def table_of(labels, **columns):
    names = tuple(name.replace("clock", "clock_(mhz)") for name in columns)
    values = np.array(list(columns.values()), dtype=float).T
    files = tuple(f"{row}.csv" for row in range(len(labels)))
    groups = {name: guess_group(name) for name in names}
    return FeatureTable(files, tuple(labels), tuple(labels), names, values, groups)


@pytest.fixture
def table():
    return table_of(
        "aabbcc",
        time_ms_all=[1, 2, 3, 4, 5, 6],
        time_ms_none=[GAP] * 6,
        time_ms_own=[2, 4, GAP, GAP, GAP, GAP],
        num_calls_own=[7, 7, GAP, GAP, GAP, GAP],
        time_ms_cudaMemcpy=[1, 1, 3, 7, GAP, GAP],
        time_ms_cudaMemcpyAsync=[9, 9, 9, GAP, 9, 9],
        avg_clock=[10, GAP, 20, 20, 30, 40],
    )


def column(table, name):
    return table.frame[name].to_list()


def test_the_five_classes(table):
    classes = stallmap.features(table).classes
    assert classes.complete == ["file", "model", "model_family", "time_ms_all"]
    assert classes.no_data == ["time_ms_none"]
    assert classes.partial == {"a": ["avg_clock_(mhz)"], "b": ["time_ms_cudaMemcpyAsync"], "c": []}
    assert classes.mutually_exclusive == {"a": ["time_ms_own", "num_calls_own"], "b": [], "c": []}
    assert classes.partially_exclusive == {
        "time_ms_own": ["a"],
        "num_calls_own": ["a"],
        "time_ms_cudaMemcpy": ["a", "b"],
    }


def test_missing_fractions_leave_out_zeros(table):
    missing = stallmap.features(table).missing.filter(label="a")
    assert missing.drop("label").rows() == [("time_ms_none", 1), ("avg_clock_(mhz)", 0.5)]


def test_mean_filling_adds_one_indicator_a_name(table):
    filled = stallmap.features(table).table
    assert column(filled, "time_ms_own") == [2, 4, 3, 3, 3, 3]
    assert column(filled, "avg_clock_(mhz)")[1] == 24
    assert column(filled, "indicator_own") == [1, 1, 0, 0, 0, 0]
    assert len(filled.select("indicators").columns) == 4
    assert "time_ms_none" not in filled.columns


def test_indicators_match_whole_names(table):
    aligned = stallmap.features(table).align(
        table_of("x", time_ms_cudaMemcpyAsync=[5], time_ms_new=[1])
    )
    assert column(aligned, "indicator_cudaMemcpy") == [0]
    assert column(aligned, "indicator_cudaMemcpyAsync") == [1]
    assert column(aligned, "time_ms_cudaMemcpy") == [3]
    assert aligned.columns == stallmap.features(table).table.columns


def test_test_rows_never_reach_the_filling(table):
    result = stallmap.features(table, split=0.5)
    assert (result.train.files, result.test.files) == (
        ("0.csv", "2.csv", "4.csv"),
        ("1.csv", "3.csv", "5.csv"),
    )
    assert column(result.test, "time_ms_own") == [4, 2, 2]


def test_complete_columns_only(table):
    assert stallmap.features(table, fill="complete").table.columns == ("time_ms_all",)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"only": "system"}, ["avg_clock_(mhz)", "indicator_clock_(mhz)"]),
        (
            {"only": "api", "without": "indicators"},
            ["time_ms_cudaMemcpy", "time_ms_cudaMemcpyAsync"],
        ),
        ({"only": ["gpu"], "drop": "_ms_"}, ["num_calls_own", "indicator_own"]),
        ({"keep": "calls", "keep_suffix": "_all"}, ["time_ms_all", "num_calls_own"]),
        ({"keep": "ms_cuda", "drop_suffix": "Async"}, ["time_ms_cudaMemcpy"]),
        ({"columns_of": table_of("x", time_ms_all=[1], time_ms_new=[1])}, ["time_ms_all"]),
    ],
)
def test_selections(table, options, kept):
    assert list(stallmap.features(table, **options).table.columns) == kept


def test_rows_by_label_and_family(table):
    families = {"a": "x", "b": "x", "c": "y"}
    assert stallmap.features(table, first=1).raw.labels == ("a", "b", "c")
    by_family = stallmap.features(table, families=families, first=1, per="family").raw
    assert by_family.labels == ("a", "c")
    assert by_family.arrays("family")[1].tolist() == ["x", "y"]


def test_shuffling_keeps_rows_with_their_targets(table):
    values, labels = table.arrays(shuffle=1)
    pairs = list(zip(values[:, 0], labels, strict=True))
    assert pairs != sorted(pairs) == list(zip(range(1, 7), "aabbcc", strict=True))


def test_merging(table):
    assert column(table.merged("mean"), "time_ms_cudaMemcpy") == [1, 5, None]
    assert column(table.merged("min"), "avg_clock_(mhz)") == [10, 20, 30]


@pytest.mark.parametrize(("ratio", "rows"), [(0.29, 29), (0.8, 80), (0.999, 99), (1, 100)])
def test_a_split_takes_the_floor(ratio, rows):
    train, test = table_of("a" * 100, time_ms_k=range(100)).split(ratio)
    assert (len(train.files), len(test.files)) == (rows, 100 - rows)


@given(arrays(float, (5, 3), elements=st.just(GAP) | st.floats(0, 1e9)))
def test_filling_leaves_no_gap_and_changes_no_value(values):
    raw = table_of("aabbb", **{f"time_ms_k{n}": values[:, n] for n in range(3)})
    filling = Filling.fit(raw)
    filled = filling.apply(raw)
    assert not np.isnan(filled.values).any()
    known = ~np.isnan(values)
    assert np.array_equal(filled.with_columns(raw.columns).values[known], values[known])
    assert np.array_equal(filling.apply(filled).values, filled.values)
    assert Filling.from_json(filling.to_json()) == filling


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"split": 1.5}, "over 0, up to 1"),
        ({"split": 0.2}, "no training row for a, b and c"),
        ({"first": 0}, "at least 1"),
        ({"only": "kernels"}, "no group is named 'kernels'"),
        ({"keep": "nothing"}, "no column is left"),
        ({"only": "indicators", "fill": "none"}, "only by mean filling"),
        ({"fill": "median"}, "mean, complete or none"),
    ],
)
def test_bad_options_name_their_cause(table, options, cause):
    with pytest.raises(UsageError, match=cause):
        stallmap.features(table, **options)


def test_validation_only_warns():
    doubtful = table_of("aab", time_ms_k=[1, 1, 2], num_calls_k=[3, 3, 3], avg_clock=[1, 1, GAP])
    said = " | ".join(stallmap.features(doubtful).warnings)
    assert "only one profile has the label b" in said
    assert "unequal numbers of profiles (a 2 and b 1)" in said
    assert "a/1.csv = a/0.csv" in said
    assert "a and b run the same kernels" in said
    assert "no system signals in 1 profile: b/2.csv" in said


def test_traits_are_facts_and_not_luck():
    times = np.random.default_rng(0).normal(10, 2, (40, 6))
    noise = {f"time_ms_n{n}": cells for n, cells in enumerate(times)}
    table = table_of(
        "aaabbb", num_calls_k=[4, 4, 4, 9, 9, 9], time_ms_own=[1, 2, 3, GAP, GAP, GAP], **noise
    )
    assert stallmap.features(table).traits.select("label", "trait", "name").rows() == [
        ("a", "only", "own"),
        ("a", "lower", "k"),
        ("b", "lacks", "own"),
        ("b", "higher", "k"),
    ]
