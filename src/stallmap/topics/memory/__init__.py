"""What filled the GPU's memory."""

from stallmap.model.topic import Format, Topic

TOPIC: Topic = Topic(
    formats=(
        Format("memory_snapshot", "PyTorch memory snapshots", "reader.snapshot"),
        Format("oom_log", "out-of-memory messages in job logs", "reader.log", in_job_logs=True),
    ),
    tables={
        "allocations": "schema:ALLOCATIONS",
        "memory_events": "schema:EVENTS",
        "memory_blocks": "schema:BLOCKS",
        "memory_errors": "schema:ERRORS",
    },
    may_apply=lambda profile: profile.holds(*TOPIC.tables) or profile.has_gauge("memory_allocated"),
    findings="findings:findings",
    sections="section:sections",
    report_keys={"memory": "analysis:summary"},
)
