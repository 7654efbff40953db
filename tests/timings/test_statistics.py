from statistics import fmean, pstdev

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stallmap
from stallmap.topics.timings.analysis import statistics
from tests.timings.simulations import network, write_xml

STEP = "net network step"


def figures(path, *columns, **options):
    return stallmap.timings(path, **options).tests.select(columns).rows()


def test_trimming_keeps_samples_on_the_bounds(tmp_path):
    path = write_xml(tmp_path, {STEP: [1, 3]}, {STEP: [2, 2, 2, 2, 12]})
    columns = ("mean_ns", "std_ns", "kept", "trimmed_mean_ns", "trimmed_std_ns")
    assert figures(path, *columns, trim=1) == [(2e3, 1e3, 2, 2e3, 1e3), (4e3, 4e3, 4, 2e3, 0)]


@settings(max_examples=20)
@given(
    tests=st.lists(st.lists(st.integers(1, 60), min_size=2, max_size=30), min_size=1, max_size=5),
    factor=st.sampled_from([1.5, 2, 3]),
    unit=st.sampled_from(["us", "s"]),
)
def test_trimming_equals_a_plain_loop_over_the_files_numbers(tmp_path_factory, tests, factor, unit):
    tests = [[float(f"{sample / 1e4:.4f}") for sample in test] for test in tests]
    path = write_xml(tmp_path_factory.mktemp("trim"), *({STEP: test} for test in tests))
    expected = []
    for test in tests:
        mean, std = (float(f"{f(test):.4f}") for f in (fmean, pstdev))
        expected.append(sum(mean - factor * std <= x <= mean + factor * std for x in test))
    found = stallmap.timings(stallmap.load(path, unit=unit), trim=factor).tests["kept"]
    assert found.to_list() == expected


def test_batches_do_not_change_the_result(fixtures, monkeypatch):
    profile = stallmap.load(fixtures / "annarchy" / "rate_1thread")
    whole = stallmap.timings(profile, trim=2).tests
    monkeypatch.setattr(statistics, "_BATCH_SAMPLES", 1250)
    assert stallmap.timings(profile, trim=2).tests.equals(whole)


def test_the_robust_rule_drops_outliers_that_hide_behind_their_own_deviation(tmp_path):
    path = write_xml(tmp_path, {STEP: [9, 10, 10, 11, 9, 11, 500, 500]})
    assert figures(path, "kept", trim=3) == [(8,)]
    assert figures(path, "kept", "trimmed_mean_ns", robust=True) == [(6, 10e3)]


def test_the_robust_rule_keeps_neighbours_of_a_median_that_most_samples_equal(tmp_path):
    path = write_xml(tmp_path, {STEP: [5, 5, 5, 5, 5, 6, 4, 50]})
    assert figures(path, "kept", robust=True) == [(7,)]


def test_trimming_everything_gives_null_and_a_warning(tmp_path):
    result = stallmap.timings(write_xml(tmp_path, {STEP: [1, 3]}), trim=0.5)
    assert result.tests.select("kept", "trimmed_mean_ns").rows() == [(0, None)]
    assert result.configs["mean_ns"][0] == 2e3
    assert "leaves no sample" in result.warnings[0]


def test_raw_samples_mark_their_outliers(tmp_path):
    samples = stallmap.timings(write_xml(tmp_path, {STEP: [2, 2, 12, 2]}), trim=1, raw=True).samples
    assert samples.filter("outlier").select("sample", "duration_ns").rows() == [(2, 12e3)]
    assert samples.height == 4


def test_tests_are_pooled_by_their_sample_counts(tmp_path):
    result = stallmap.timings(write_xml(tmp_path, {STEP: [1, 3]}, {STEP: [4, 4, 8, 8]}))
    every = np.array([1, 3, 4, 4, 8, 8]) * 1e3
    assert result.timers.select("mean_ns", "std_ns").row(0) == pytest.approx(
        (every.mean(), every.std())
    )


def test_shares_leave_the_remainder_as_overhead(tmp_path):
    result = stallmap.timings(write_xml(tmp_path, network()))
    assert result.phases.select("phase", "share").rows() == [
        ("psp", 0.6), ("neur_step", 0.3), ("overhead", 0.1),
    ]  # fmt: skip
    assert result.objects.select("object", "share").rows() == [
        ("a", 0.4), ("cells", 0.3), ("b", 0.1), ("overhead", 0.2),
    ]  # fmt: skip
    assert result.parts.filter(phase="psp").select("object", "mean_ns").rows() == [
        ("a", 40e3), ("b", 10e3), ("overhead", 10e3),
    ]  # fmt: skip


def test_a_timer_that_runs_in_some_steps_counts_for_those_only(tmp_path):
    path = write_xml(tmp_path, network() | {"proj b step": [8.0]}, network())
    assert stallmap.timings(path).phases.filter(phase="proj_step")["mean_ns"].to_list() == [1e3]


def test_a_test_narrows_the_shares_and_an_object_does_not(tmp_path):
    path = write_xml(tmp_path, network(), network(psp=160))
    result = stallmap.timings(path, test=1, scope="proj", object=["b"], function="psp")
    assert result.tests.select("object", "test").rows() == [("b", 1)]
    assert result.phases["share"].to_list() == [0.8, 0.15, 0.05]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"object": "c"}, "object 'c'; there are network, a, b and cells"),
        ({"scope": "pop", "function": "psp"}, "among those selected has the function 'psp'"),
        ({"test": 4}, "test 4; there are 0"),
        ({"trim": 0}, "above 0"),
        ({"trim": float("nan")}, "above 0"),
    ],
)
def test_a_bad_question_names_the_cause(tmp_path, options, cause):
    with pytest.raises(stallmap.UsageError, match=cause):
        stallmap.timings(write_xml(tmp_path, network()), **options)
