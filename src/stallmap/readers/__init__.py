"""The formats that fill shared tables. One that fills a topic's own table lives in that topic."""

from stallmap.model.topic import Format, Topic

TOPIC = Topic(
    formats=(
        Format("parquet_export", "stallmap's Parquet exports", "parquet_export"),
        Format("optrace", "pipeline-parallel operation traces", "optrace"),
        Format("nsys", "Nsight Systems SQLite exports", "nsys"),
        Format("recording", "counters and samples from `stallmap record`", "recording"),
        Format("kineto", "PyTorch, JAX and TensorFlow traces", "kineto"),
        Format("xplane", "XPlane profiles of JAX and TensorFlow", "xplane"),
        Format("aicb", "AICB logs and workloads", "aicb"),
        Format("nvprof", "nvprof output", "nvprof", loose=True),
        Format("nsys_stats", "`nsys stats` output", "nsys_stats", loose=True),
        Format("nccl_tests", "nccl-tests and rccl-tests logs", "nccl_tests", loose=True),
    ),
)
