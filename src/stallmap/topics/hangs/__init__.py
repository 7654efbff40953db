"""Which rank hung the job, and where."""

from stallmap.model.topic import Format, Topic

TOPIC = Topic(
    formats=(
        Format("flight_recorder", "PyTorch flight-recorder dumps", "reader.dump"),
        Format("stall", "stacks of a stalled job from `stallmap record`", "reader.stall"),
        Format("watchdog_log", "collective timeouts in job logs", "reader.log", in_job_logs=True),
    ),
    tables={
        "comm_calls": "schema:CALLS",
        "comm_groups": "schema:GROUPS",
        "comm_errors": "schema:ERRORS",
        "stalls": "schema:STALLS",
    },
    may_apply=lambda profile: profile.holds("comm_groups", "comm_errors", "stalls"),
    findings="findings:findings",
    sections="section:sections",
)
