"""The table of measured fixes, and the pointer to `try` in other reports."""

from collections.abc import Sequence

import polars as pl

from stallmap.api.diagnosis import diagnose
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Axis, Block, Chart, Column, Section, Series, Table, Text
from stallmap.report.columns import filled
from stallmap.topics.fixes.analysis.outcome import TriedFix

_CURED = {
    "loader": "loader workers",
    "worker_restart": "persistent workers",
    "pageable_copy": "pinned memory",
    "optimizer": "a fused optimizer",
    "threads": "fewer threads",
    "anomaly_mode": "no anomaly detection",
    "garbage_collection": "gc.freeze()",
    "gradient_sync": "no_sync()",
    "recompile": "dynamic shapes",
}
_CURED_BOLDLY = {"precision": "TF32 or bf16", "layout": "channels-last", "fusion": "torch.compile"}
_NO_FIGURE = {
    "crashed": "crashed",
    "out_of_memory": "out of memory",
    "timed_out": "timed out",
    "untried": "not measured",
}
_LOSS = {True: "same", False: "CHANGED", None: "cannot tell"}
_COLUMNS = (
    Column("name", "Fix"),
    Column("step_ns", "Step", "ns"),
    Column("gain", "Gain"),
    Column("predicted", "Predicted"),
    Column("loss", "Loss"),
    Column("runs", "Runs", "count"),
)


def pointers(profile: Profile) -> list[Section]:
    """Where `try` can test the advice."""
    from_pytorch = set(profile.facts.filter(name="producer", value="pytorch")["run"])
    causes = [finding.cause for finding in diagnose(profile) if finding.run in from_pytorch]
    cures = _CURED | _CURED_BOLDLY
    if not (testable := list(dict.fromkeys(cause for cause in causes if cause in cures))):
        return []
    flag = " --bold" * any(cause in _CURED_BOLDLY for cause in testable)
    text = (
        f"`stallmap try{flag} -- COMMAND` runs your unchanged training command with "
        f"{units.listed(cures[cause] for cause in testable)}, and measures the gain."
    )
    return [Section("try", "Test the advice", [Text(text)])]


def verdict(
    fixes: Sequence[TriedFix], winners: Sequence[TriedFix], together: TriedFix | None
) -> str:
    if not fixes:
        return "No fix that can be applied from outside the script fits this job."
    best = min([fixes[0], together or fixes[0]], key=lambda tried: tried.rank)
    if best.status != "faster":
        measured = any(tried.gain is not None for tried in fixes)
        return "No fix gained beyond the noise." if measured else "No fix could be measured."
    names = units.listed(tried.name for tried in winners)
    subject = best.name if best in fixes else f"Together, {names}"
    return f"{subject} saved {_gain(best)} of the step."


def measured(baseline: TriedFix, fixes: Sequence[TriedFix], method: str) -> Section:
    rows = [
        {
            "name": tried.name,
            "step_ns": tried.step_ns,
            "gain": "" if tried is baseline else _gain(tried),
            "predicted": None if tried.predicted_gain is None else f"{tried.predicted_gain:.0%}",
            "loss": "" if tried.gain is None else _LOSS[tried.same_loss],
            "runs": tried.runs,
        }
        for tried in (baseline, *fixes)
    ]
    frame = pl.DataFrame(rows)
    blocks: list[Block] = [
        Table("Fixes, best first", frame, filled(frame, _COLUMNS), method, terminal_rows=None)
    ]
    blocks += [
        Text(f"{tried.name}: {tried.note}.", "note" if tried.same_loss else "warning")
        for tried in fixes
        if tried.note
    ]
    if len(timed := [tried for tried in fixes if tried.gain is not None]) > 1:
        blocks.append(_chart(timed))
    return Section("try", "Measured fixes", blocks)


def to_paste(winners: Sequence[TriedFix]) -> list[Section]:
    lines = [Text(tried.code, "code") for tried in winners]
    return [Section("paste", "Lines to paste", lines)] if lines else []


def _gain(tried: TriedFix) -> str:
    if tried.gain is None or tried.gain_low is None or tried.gain_high is None:
        return _NO_FIGURE[tried.status]
    low, high = round(100 * tried.gain_low), round(100 * tried.gain_high)
    return f"{f'{tried.gain:.0%}' if tried.gain else 'none'} ({low} to {high}%)"


def _chart(fixes: Sequence[TriedFix]) -> Chart:
    names = [tried.name for tried in fixes]
    series = [
        Series("Measured", [own.gain for own in fixes], names, hover=[*map(_gain, fixes)]),
        Series("Predicted", [own.predicted_gain for own in fixes], names),
    ]
    shown = [own for own in series if any(value is not None for value in own.x)]
    gain = Axis("Share of the step saved", "share")
    return Chart("Measured and predicted gains", shown, gain, Axis("", "text"), horizontal=True)
