"""Labelled profiles as one feature table, and what sets the labels apart."""

from stallmap.model.topic import Format, Topic

TOPIC = Topic(
    formats=(Format("feature_table", "aggregated feature tables", "reader"),),
    tables={"features": "schema:SCHEMA"},
    sections="section:sections",
    commands={"features": "command:command"},
)
