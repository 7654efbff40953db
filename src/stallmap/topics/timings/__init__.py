"""Repeated timers: their spread, shares and scaling."""

from stallmap.model.topic import Format, Topic

TOPIC = Topic(
    formats=(Format("annarchy", "ANNarchy profiles", "reader"),),
    derived={"timings": "analysis.step_timers:step_timers"},
    may_apply=lambda profile: profile.holds("timings"),
    findings="findings:findings",
    sections="section:sections",
    notices="findings:notices",
    compared_as="measures:KIND",
    commands={"timings": "command:command"},
)
