"""A whole run, from the step times in its log, and the health of its GPUs."""

from stallmap.model.topic import Format, Topic

TOPIC = Topic(
    formats=(
        Format("recorded_steps", "step times from `stallmap record`", "reader.recorded"),
        Format(
            "training_log",
            "training logs and TensorBoard files with step times (see --log-pattern)",
            "reader.logs",
            loose=True,
            in_job_logs=True,
        ),
        Format("gpu_log", "nvidia-smi and dcgmi logs", "reader.gpus", loose=True, in_job_logs=True),
    ),
    tables={"history": "schema:SCHEMA"},
    may_apply=lambda profile: profile.holds("history", "counters"),
    findings="findings:findings",
    sections="section:sections",
    report_keys={"histories": "findings.summary:histories"},
    compared_as="measures:KIND",
)
