"""Whether a busy GPU is busy well."""

from stallmap.model.topic import Topic

TOPIC = Topic(
    tables={"work": "schema:WORK", "small_grids": "schema:SMALL_GRIDS"},
    reducer="analysis.tasks:kernel_tasks",
    findings="findings:findings",
    sections="section:sections",
    report_keys={"efficiency": "analysis.rates:summaries"},
)
