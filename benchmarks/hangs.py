"""The diagnosis of 4,096 dumps of 2,000 entries against that of 408."""

import json
import pickle
import shutil
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import STALLMAP, Measurement, Scoreboard, measure, workspace

ENTRIES, TENSOR_GROUP = 2000, 8
STEP = [
    ("tp", "_all_gather_base"),
    ("tp", "_reduce_scatter_base"),
    ("dp", "all_reduce"),
    ("default_pg", "all_reduce"),
]
LOAD_ALL = (
    "import gc, pathlib, pickle, sys\ngc.disable()\n"
    "for file in pathlib.Path(sys.argv[1]).iterdir(): pickle.loads(file.read_bytes())"
)
"""The peer: unpickling the files, unchecked, and doing nothing with them."""


def entries(count: int) -> list[dict[str, Any]]:
    """As PyTorch writes them. The groups' names are filled in for each rank."""
    inner = [{"name": "call", "filename": "/venv/site-packages/torch/c10d.py", "line": 1}] * 2
    outer = [{"name": "run", "filename": "/app/train.py", "line": line} for line in range(8)]
    sites = [{"name": "step", "filename": "/app/model.py", "line": line} for line in range(4)]
    made, counts = [], dict.fromkeys(dict(STEP), 0)
    for at in range(count):
        group, op = STEP[at % len(STEP)]
        counts[group] += 1
        made.append(
            {
                "frames": [*inner, sites[at % len(STEP)], *outer],
                "record_id": at,
                "pg_id": list(counts).index(group),
                "process_group": (None, group),
                "thread_name": "python",
                "thread_id": "139858108341120",
                "collective_seq_id": counts[group],
                "p2p_seq_id": 0,
                "op_id": counts[group],
                "profiling_name": sys.intern(f"nccl:{op}"),
                "time_created_ns": 1_700_000_000 * 10**9 + at * 10**6,
                "input_sizes": [[4096, 1, 5120]],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [[4096, 1, 5120]],
                "output_dtypes": ["BFloat16"],
                "state": "completed",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": 1_700_000_000 * 10**9 + at * 10**6,
                "retired": True,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    return made


def generated_job(ranks: int, culprit: int) -> Path:
    """The culprit misses a collective of its tensor group, and the wait spreads to every rank."""
    folder, rows = workspace(f"hangs/{ranks}"), entries(ENTRIES)
    last_step = ENTRIES - len(STEP)
    for rank in range(ranks):
        first, column = rank - rank % TENSOR_GROUP, rank % TENSOR_GROUP
        members = {
            "tp": range(first, first + TENSOR_GROUP),
            "dp": range(column, ranks, TENSOR_GROUP),
            "default_pg": range(ranks),
        }
        names = {"tp": str(1 + TENSOR_GROUP + first), "dp": str(1 + column), "default_pg": "0"}
        stuck_at = last_step + (0 if culprit in members["tp"] else 2)
        for at, row in enumerate(rows):
            group = row["process_group"][1]
            row["process_group"] = (names[group], group)
            row["retired"] = at < stuck_at
            row["state"] = "completed" if at < stuck_at else "scheduled"
        config = {names[g]: {"desc": g, "ranks": str(list(members[g]))} for g in names}
        made = rows[:last_step] if rank == culprit else rows
        dump = {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": made}
        (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump, 2))
    return folder


def diagnose(board: Scoreboard, ranks: int, culprit: int, *, peer: bool = False) -> Measurement:
    folder, report = generated_job(ranks, culprit), workspace("hangs") / f"{ranks}.html"
    size = sum(file.stat().st_size for file in folder.iterdir())
    run = measure([*STALLMAP, "report", folder, "--no-cache", "--json", "-o", report])
    board.note(
        f"{ranks:,} dumps, {size / 1e9:.2f} GB",
        f"{run.wall_s:.1f} s, {run.cpu_s:.1f} CPU s, {run.peak_mb:,.0f} MB",
    )
    if peer:
        loading = measure([sys.executable, "-c", LOAD_ALL, folder])
        board.note("Over unpickling alone", f"{run.wall_s / loading.wall_s:.1f}×")
    shutil.rmtree(folder)
    found = [(f["cause"], f["ranks"]) for f in json.loads(run.stdout)["findings"]]
    wanted = [("never_arrived", [culprit])]
    board.check(f"{ranks:,} dumps, findings", str(found), str(wanted), found == wanted)
    return run


def main() -> None:
    board = Scoreboard()
    few = diagnose(board, 408, culprit=245, peer=True)
    many = diagnose(board, 4096, culprit=2453)
    board.at_most("4,096 dumps, memory", many.peak_mb, 2000, " MB")
    board.at_most("4,096 dumps, time over 408 dumps'", many.wall_s / few.wall_s, 12, "×")
    board.finish()


if __name__ == "__main__":
    main()
