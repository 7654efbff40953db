"""Real runs that are alive together use the machine one at a time."""

import os
import signal
import subprocess
import sys

from stallmap.record.brief import Entry, Runner
from stallmap.record.endings import Times
from stallmap.record.turns import room_for_runs

WATCHES_THE_OTHERS = """
    import os, sys, time, psutil, torch

    def is_awake(pid):
        for _ in range(500):  # a signal takes a moment
            if not psutil.pid_exists(pid) or psutil.Process(pid).status() in ("stopped", "zombie"):
                return False
            time.sleep(0.01)
        return True

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.utils.data.DataLoader(torch.ones(99, 4), num_workers=1):
        family = [os.getpid(), *(own.pid for own in psutil.Process().children())]
        others = {int(pid) for line in open(sys.argv[1]) for pid in line.split()[2:]} - {*family}
        with open(sys.argv[1], "a") as diary:
            print(time.perf_counter_ns(), sum(map(is_awake, others)), *family, file=diary)
        model(x).sum().backward()
        optimizer.step()
"""


def test_one_run_steps_while_the_other_and_its_worker_are_suspended(script, tmp_path):
    (diary := tmp_path / "diary").touch()
    runner = Runner([*script(WATCHES_THE_OTHERS), str(diary)], tmp_path, [str(diary)])
    entries = [Entry(tmp_path / f"{name}.txt", 300) for name in "ab"]

    first, second = runner.run(entries, warmup=2, steps=9, turn=3)

    steps = [list(map(int, line.split())) for line in diary.read_text().splitlines()]
    names = {first.ranks[0].pid: "a", second.ranks[0].pid: "b"}
    assert "".join(names[step[2]] for step in steps) == "aabb" + "bbbaaaaaabbbbbbaaa"
    assert {(step[1], len(step)) for step in steps} == {(0, 4)}
    ends = first.ranks[0].ends_ns
    own = [step[0] for step in steps if names[step[2]] == "a"]
    others_turn = steps[6][0] - steps[2][0]
    assert ends[2] - ends[1] < own[3] - own[1] - others_turn


def test_a_rank_on_another_host_leaves_no_room():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as run:
        here, elsewhere = (Times(0, 1, [], [], pid) for pid in (run.pid, os.getpid()))
        assert room_for_runs(run.pid, [here]) > 1
        assert room_for_runs(run.pid, [here, elsewhere]) == 1


def test_a_suspended_run_ends_when_stallmap_is_killed():
    killed_midway = """if True:
        import os, signal, subprocess
        from stallmap.record.killing import killed_afterwards
        with killed_afterwards("MARK", mark := str(os.getpid())):
            run = subprocess.Popen(["sleep", "600"], env={"MARK": mark}, start_new_session=True)
            run.send_signal(signal.SIGSTOP)
            signal.raise_signal(signal.SIGKILL)
    """
    # The output ends only when every process that shares it has.
    done = subprocess.run([sys.executable, "-c", killed_midway], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, b"")
