"""Labelled profiles as one feature table, and what sets the labels apart."""

from stallmap.model.topic import Format, Topic

TOPIC = Topic(
    formats=(Format("feature_table", "aggregated feature tables", "reader"),),
    tables={"features": "schema:SCHEMA"},
    may_apply=lambda profile: len(profile.runs) > 1 or profile.holds("features", "ops"),
    sections="section:sections",
    commands={"features": "command:command"},
)
