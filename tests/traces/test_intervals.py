import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stallmap.timeline.intervals import Intervals

# Nanoseconds since 1970 do not fit a double, so a slip into floats shows.
ORIGIN = 1_700_000_000_000_000_001
times = st.integers(0, 40).map(lambda time: ORIGIN + time)
pairs = st.lists(st.tuples(times, st.integers(-2, 12)), max_size=10).map(
    lambda spans: [(start, start + length) for start, length in spans]
)


def build(spans):
    return Intervals.of([start for start, _ in spans], [end for _, end in spans])


def ticks(spans):
    return {tick for start, end in spans for tick in range(start, end)}


def check(intervals, expected):
    spans = list(zip(intervals.starts.tolist(), intervals.ends.tolist(), strict=True))
    assert ticks(spans) == expected
    assert intervals.total == len(expected)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(set(edges))


@settings(max_examples=300)
@given(pairs, pairs)
def test_set_operations_agree_with_sets_of_ticks(left, right):
    check(build(left), ticks(left))
    check(build(left) | build(right), ticks(left) | ticks(right))
    check(build(left) & build(right), ticks(left) & ticks(right))
    check(build(left) - build(right), ticks(left) - ticks(right))


@given(pairs, times, times)
def test_gaps_are_the_rest_of_a_window(spans, start, end):
    check(build(spans).gaps(start, end), set(range(start, end)) - ticks(spans))


@settings(max_examples=200)
@given(pairs, pairs)
def test_time_within_windows_is_counted_for_each(spans, windows):
    found = build(spans).within([start for start, _ in windows], [end for _, end in windows])
    assert found.tolist() == [len(ticks(spans) & ticks([window])) for window in windows]


@given(pairs, pairs)
def test_pieces_belong_to_their_windows(spans, windows):
    windows = [(start, end) for start, end in windows if end > start]
    bounds = np.array(windows, np.int64).reshape(-1, 2)
    owner, starts, ends = build(spans).pieces(bounds[:, 0], bounds[:, 1])
    for index, window in enumerate(windows):
        own = Intervals(starts[owner == index], ends[owner == index])
        check(own, ticks(spans) & ticks([window]))


def test_very_many_windows_are_each_measured():
    starts = np.arange(100_000)
    within = Intervals.of([10, 70_000], [20, 99_999]).within(starts, starts + 1)
    assert np.flatnonzero(within).tolist() == [*range(10, 20), *range(70_000, 99_999)]
