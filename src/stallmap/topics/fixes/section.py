"""The table of measured fixes, and the pointer to `try` in other reports."""

from collections.abc import Sequence

import polars as pl

from stallmap.api.diagnosis import diagnose
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.model.tables.settings import settings_of
from stallmap.record.probe.trial.fixes import BOLD, EXACT
from stallmap.report.blocks import Axis, Block, Chart, Column, Section, Series, Table, Text
from stallmap.report.columns import filled
from stallmap.topics.fixes.analysis.outcome import TriedFix
from stallmap.topics.fixes.analysis.proposals import cured_by, finding_for, proposals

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
    findings = [own for own in diagnose(profile) if own.run in from_pytorch]
    curable = cured_by(EXACT + BOLD) if findings else ()
    findings = [own for own in findings if own.cause in curable]
    if not findings:
        return []
    run = profile.only(findings[0].run or "")
    flag = " --bold" * any(own.cause in cured_by(BOLD) for own in findings)
    fixes = "each fix that it can apply from outside"
    if "torch_version" in settings_of(run.facts):
        findings = [own for own in findings if own.run == findings[0].run]
        advised = [
            own for own in proposals(run, findings, EXACT + BOLD) if finding_for(own, findings)
        ]
        if not advised:
            return []
        flag = " --bold" * any(own.fix in BOLD for own in advised)
        fixes = units.listed(f"`{own.name}`" for own in advised)
    text = (
        f"`stallmap try{flag} -- COMMAND` runs your unchanged training command with {fixes}, and "
        "measures the gain."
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
    return Section("try", "Measured fixes", blocks, leads=True)


def to_paste(winners: Sequence[TriedFix]) -> list[Section]:
    lines = [Text(tried.code, "code") for tried in winners]
    return [Section("paste", "Lines to paste", lines, leads=True)] if lines else []


def _gain(tried: TriedFix) -> str:
    if tried.gain is None or tried.gain_low is None or tried.gain_high is None:
        return _NO_FIGURE[tried.status]
    low, high = round(100 * tried.gain_low), round(100 * tried.gain_high)
    return f"{f'{tried.gain:.0%}' if tried.gain else 'none'} ({low} to {high}%)"


def _chart(fixes: Sequence[TriedFix]) -> Chart:
    names = [tried.name for tried in fixes]
    gains, low, high = (
        pl.Series([getattr(own, key) for own in fixes], dtype=pl.Float64)
        for key in ("gain", "gain_low", "gain_high")
    )
    series = [
        Series(
            "Measured",
            gains,
            names,
            hover=[*map(_gain, fixes)],
            error=high - gains,
            error_below=gains - low,
        ),
        Series("Predicted", [own.predicted_gain for own in fixes], names),
    ]
    shown = [own for own in series if any(value is not None for value in own.x)]
    gain = Axis("Share of the step saved", "share")
    note = "Whiskers are 95% intervals. A fix whose interval holds 0 has no bar."
    title = "Measured and predicted gains" if len(shown) > 1 else "Measured gains"
    return Chart(title, shown, gain, Axis("", "text"), horizontal=True, note=note)
