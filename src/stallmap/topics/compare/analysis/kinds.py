"""Which kind of measurement an input is, judged by its tables, and how two of a kind are timed."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from stallmap.model.errors import UsageError
from stallmap.model.measure import InputKind, Measure, Measured, Series
from stallmap.model.profile import Profile
from stallmap.model.topic import parts
from stallmap.model.units import counted, listed
from stallmap.topics.compare.analysis.step_parts import step_series, total_series

Runs = Mapping[str, Profile]


def _totals(caveat: str | None) -> list[Measure]:
    device, host = (partial(total_series, on_device=on) for on in (True, False))
    work = ("kernel", "copy", "collective")
    return [
        Measure("total device time", "recording", device, caveat=caveat, made_of=work),
        Measure("total host time", "recording", host, caveat=caveat),
    ]


def _is_timed(run: Profile) -> bool:
    return bool(run.ranks) or run.steps["duration_ns"].count() > 0


_TIMELINE = [
    Measure("step time", "step", step_series, warms_up=True),
    *_totals(
        "steps are not marked on both sides, so whole recordings are compared, which must cover "
        "the same work; --step-name says which ranges are steps"
    ),
]
_KINDS = (
    InputKind("trace", lambda r: _is_timed(r) and not r.is_sequential, _TIMELINE),
    InputKind("communication log", _is_timed, _TIMELINE),
    InputKind("kernel summary", lambda run: not run.stored("ops").is_empty(), _totals(None)),
    *parts("compared_as"),
)
_CONDITIONS = {"world_size": "the number of ranks", "gpu_name": "the GPU", "backend": "the backend"}


def measure_both(before: Profile, after: Profile) -> Measured:
    """Raise UsageError unless the two have a kind, and a measure of it, in common."""
    first, second = _by_kind(before), _by_kind(after)
    kind = next((kind for kind in _KINDS if kind.name in first and kind.name in second), None)
    if kind is None:
        raise UsageError(
            f"{_files(before)} is a {next(iter(first))} and {_files(after)} is a "
            f"{next(iter(second))}; compare needs two inputs of one kind"
        )
    sides = first[kind.name], second[kind.name]
    for measure in kind.measures:
        old, new = ([s for run in runs.items() for s in measure.series(*run)] for runs in sides)
        if old and new:
            notes = [
                measure.caveat,
                _left_out(before, old),
                _left_out(after, new),
                *_conditions(*sides),
            ]
            said = tuple(filter(None, notes))
            return Measured(
                measure.name, measure.noun, old, new, measure.warms_up, measure.made_of, said
            )
    wanted = " or ".join(measure.name for measure in kind.measures)
    raise UsageError(f"{_files(before)} and {_files(after)} do not both have a usable {wanted}")


def _by_kind(profile: Profile) -> dict[str, dict[str, Profile]]:
    found: dict[str, dict[str, Profile]] = {}
    for name, run in profile.each_run():
        if kind := next((kind for kind in _KINDS if kind.fits(run)), None):
            found.setdefault(kind.name, {})[name] = run
    if not found:
        raise UsageError(
            f"there are no measured times to compare in {_files(profile)}; it takes steps, "
            "kernels, timers, collectives, trials or batches with their times"
        )
    return found


def _files(profile: Profile) -> str:
    paths = [source.path for source in profile.sources] or profile.runs
    return f"{paths[0]} (and {len(paths) - 1:,} more)" if len(paths) > 1 else listed(paths)


def _left_out(profile: Profile, series: Sequence[Series]) -> str | None:
    used = {one.run for one in series}
    if others := [run for run in profile.runs if run not in used]:
        return f"{counted(len(others), 'run')} without such times left out: {listed(others, 3)}"
    return None


def _conditions(before: Runs, after: Runs) -> Iterator[str]:
    for fact, words in _CONDITIONS.items():
        old, new = (
            sorted({str(r.stated.get(fact) or "") for r in s.values()} - {""})
            for s in (before, after)
        )
        if old and new and old != new:
            yield f"{words} differs: {listed(old)} before, and {listed(new)} after"
