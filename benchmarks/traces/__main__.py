"""Run `python -m benchmarks.traces`. docs/benchmarks/traces.md has the method."""

import compileall
import json
import subprocess
import venv
from pathlib import Path
from statistics import median

from benchmarks.harness import CORPUS, ROOT, STALLMAP, Measurement, Scoreboard, measure, workspace
from benchmarks.traces.generate import write_rank
from benchmarks.traces.repeat import write_repeated

PEER = ("HolisticTraceAnalysis==0.5.0", "pandas==2.2.3")
RELEASE = "c53a479"
SIZE, LARGE_SIZE = 300_000_000, 3_000_000_000
REAL, REAL_SIZE = CORPUS / "kineto" / "hta_diff_control" / "control.json.gz", 312_000_000


def main() -> None:
    folder, board = workspace("traces"), Scoreboard()
    # pip compiles the peer when it installs it, and an editable install may not be compiled.
    compileall.compile_dir(ROOT / "src", quiet=1)
    page = folder / "report.html"
    demo_against_release(board, page)
    if REAL.exists():
        against_peer(board, "real", _real_trace(folder / "real"), page)
    else:
        board.note("real trace", f"left out, since there is no {REAL}")
    ours = against_peer(board, "generated", _trace(folder / "300", SIZE), page)

    trace = _trace(folder / "3000", LARGE_SIZE)
    try:
        large = measure(_report(trace, page))
        _describe(board, f"stallmap report, {trace.stat().st_size / 1e6:.0f} MB", large)
    finally:
        trace.unlink()
    board.at_most("time at ten times the size", large.wall_s / ours.wall_s, 12, "x")
    board.at_most("memory at ten times the size", large.peak_mb / ours.peak_mb, 12, "x")
    board.at_most("report at ten times the size", page.stat().st_size / 1e6, 15, " MB")
    board.finish()


def demo_against_release(board: Scoreboard, page: Path) -> None:
    """In turns, since the machine's speed drifts."""
    sources = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "src"])
    subprocess.run(["tar", "-x", "-C", release := workspace(RELEASE)], input=sources, check=True)
    compileall.compile_dir(release, quiet=1)
    command = [*STALLMAP, "demo", "-o", page]
    paths = [{"PYTHONPATH": str(top / "src")} for top in (ROOT, release)]
    turns = [[measure(command, env=path).wall_s for path in paths] for _ in range(7)]
    ours, earlier = map(median, zip(*turns, strict=True))
    board.note("stallmap demo", f"{ours:.2f} s, and {earlier:.2f} s in release {RELEASE}")
    board.at_most("its time against the release's", ours / earlier, 0.5, "x")


def against_peer(board: Scoreboard, name: str, trace: Path, page: Path) -> Measurement:
    ours = measure(_report(trace, page), repeats=5)
    _describe(board, f"stallmap report, {name}, {trace.stat().st_size / 1e6:.0f} MB", ours)
    peer = measure([_peer_python(page.parent), Path(__file__).with_name("peer.py"), trace.parent])
    _describe(board, "Holistic Trace Analysis 0.5.0", peer)
    board.at_least("speed against it", peer.wall_s / ours.wall_s, 20, "x")
    board.at_most("memory against it", ours.peak_mb / peer.peak_mb, 1 / 6, "x")
    _compare_answers(board, trace, json.loads(peer.stdout.splitlines()[-1]))
    return ours


def _real_trace(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    write_repeated(REAL, folder / "rank0.json", REAL_SIZE)
    return folder / "rank0.json"


def _trace(folder: Path, size: int) -> Path:
    """In a folder of its own, because the peer reads whole folders."""
    folder.mkdir(exist_ok=True)
    write_rank(folder / "rank0.json", rank=0, world_size=8, target_bytes=size)
    return folder / "rank0.json"


def _report(trace: Path, page: Path) -> list[str | Path]:
    return [*STALLMAP, "report", trace, "--no-cache", "-o", page]


def _peer_python(folder: Path) -> Path:
    python = folder / "hta" / "bin" / "python"
    if not python.exists():
        venv.create(folder / "hta", with_pip=True, symlinks=True)
    subprocess.run([python, "-m", "pip", "install", "-qq", *PEER], check=True)
    return python


def _describe(board: Scoreboard, name: str, run: Measurement) -> None:
    board.note(name, f"{run.wall_s:.2f} s, {run.cpu_s:.2f} s of CPU, {run.peak_mb:,.0f} MB")


def _compare_answers(board: Scoreboard, trace: Path, peer: dict[str, float]) -> None:
    """Both must have done the work. The peer rounds to microseconds and drops the last step."""
    report = measure([*STALLMAP, "report", trace, "--no-cache", "--json"])
    [device] = json.loads(report.stdout)["devices"]
    idle = 100 * device["idle_ns"] / device["span_ns"]
    overlap = 100 * (1 - device["comm_exposed_ns"] / device["comm_ns"])
    for name, own, other in (
        ("idle", idle, peer["idle_time_pctg"]),
        ("overlap", overlap, peer["comp_comm_overlap_pctg"]),
    ):
        figure = f"{own:.2f}%, and the peer's {other:.2f}%"
        board.check(name, figure, "within 1 point", abs(own - other) <= 1)


if __name__ == "__main__":
    main()
