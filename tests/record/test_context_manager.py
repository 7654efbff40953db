"""`with stallmap.recording(...)`, which shares its way of finding steps with the command."""

import gc
import io
import os
import resource
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import stallmap

torch = pytest.importorskip("torch")


def new_optimizer():
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    return torch.optim.SGD([weight], lr=0.1)


def make_steps(optimizer, count):
    for _ in range(count):
        optimizer.step()


def captured(folder):
    return stallmap.load(folder).steps["step"].to_list()


def calls_by_step(folder, prefix):
    spans = stallmap.load(folder).spans.drop_nulls("step")
    return spans.filter(spans["name"].str.starts_with(prefix))["step"].sort().to_list()


def test_it_skips_the_warm_up_and_then_leaves_nothing_behind(tmp_path, capfd):
    optimizer = new_optimizer()

    def state():
        hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks
        handler = signal.getsignal(signal.SIGTERM)
        patched = os._exit, torch.serialization._save, torch.autograd._engine_run_backward
        threads = threading.active_count(), sys.getswitchinterval()
        return len(hooks), [*gc.callbacks], handler, patched, threads

    before = state()
    with stallmap.recording(tmp_path, warmup=2, steps=3):
        make_steps(optimizer, 8)
    assert state() == before
    assert captured(tmp_path) == [2, 3, 4]
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.glob(".*"))


def test_results_and_schedulers_are_as_without_it(tmp_path):
    def train():
        optimizer = new_optimizer()
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        for _ in range(8):
            assert optimizer.step(lambda: 42) == 42
            scheduler.step()
        return optimizer.param_groups[0]["params"][0].tolist()

    with warnings.catch_warnings(action="error"), stallmap.recording(tmp_path, warmup=2, steps=3):
        recorded = train()
    assert recorded == train()


def test_two_optimizers_make_one_step(tmp_path):
    critic, generator = new_optimizer(), new_optimizer()
    with stallmap.recording(tmp_path, warmup=3, steps=2):
        for _ in range(8):
            critic.step()
            critic.step()
            generator.step()
    first, second = captured(tmp_path)
    assert calls_by_step(tmp_path, "Optimizer.step") == [first] * 3 + [second] * 3


@pytest.mark.parametrize("with_optimizer", [False, True])
def test_steps_can_be_marked_by_hand(tmp_path, with_optimizer):
    optimizer = new_optimizer()
    with stallmap.recording(tmp_path, warmup=2, steps=2) as recorder:
        for _ in range(6):
            if with_optimizer:
                optimizer.step()
            torch.ones(2).cumsum(0)
            recorder.step()
    assert calls_by_step(tmp_path, "aten::cumsum") == [2, 3]


def test_no_warm_up_captures_from_the_start_of_the_block(tmp_path):
    optimizer = new_optimizer()
    with stallmap.recording(tmp_path, warmup=0, steps=2):
        make_steps(optimizer, 3)
    assert captured(tmp_path) == [0, 1]


def test_checkpoints_and_collections_are_labelled(tmp_path):
    optimizer = new_optimizer()
    with stallmap.recording(tmp_path, warmup=1, steps=3):
        for step in range(4):
            if step == 2:
                torch.save(torch.ones(2), io.BytesIO())
            if step == 3:
                gc.collect(1)
            optimizer.step()
    assert set(calls_by_step(tmp_path, "stallmap::checkpoint_save")) == {2}
    assert 3 in calls_by_step(tmp_path, "stallmap::garbage_collection")


def test_an_exception_passes_through_and_the_finished_steps_are_kept(tmp_path):
    def train():
        optimizer = new_optimizer()
        with stallmap.recording(tmp_path, warmup=1):
            make_steps(optimizer, 3)
            raise KeyError("theirs")

    with pytest.raises(KeyError, match="theirs"):
        train()
    assert captured(tmp_path) == [1, 2]
    assert "after 2 of the 20 steps" in stallmap.load(tmp_path).warnings[0]


@pytest.mark.parametrize(("steps", "cause"), [(0, "no torch.optim"), (4, "try --warmup 1")])
def test_a_block_that_ends_too_soon_says_why(tmp_path, steps, cause):
    optimizer = new_optimizer()
    with pytest.warns(RuntimeWarning, match=cause), stallmap.recording(tmp_path):
        make_steps(optimizer, steps)
    assert not list(tmp_path.glob("rank*"))


def test_the_scripts_own_profiler_comes_first(tmp_path):
    def train():
        make_steps(new_optimizer(), 3)
        with torch.profiler.profile() as profiler:
            torch.ones(2).cumsum(0)
        return profiler

    with (
        pytest.warns(RuntimeWarning, match="started its own profiler after 2"),
        stallmap.recording(tmp_path, warmup=1),
    ):
        theirs = train()
    assert "aten::cumsum" in {event.name for event in theirs.events()}
    assert captured(tmp_path) == [1, 2]


def test_a_failure_to_save_never_reaches_the_training(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(torch.profiler.profile, "export_chrome_trace", full_disk)
    optimizer = new_optimizer()
    with (
        pytest.warns(RuntimeWarning, match="No space left"),
        stallmap.recording(tmp_path, warmup=1, steps=2),
    ):
        make_steps(optimizer, 5)
    assert captured(tmp_path) == [1, 2]


def test_ctrl_c_while_saving_waits_for_the_trace(tmp_path, monkeypatch):
    export = torch.profiler.profile.export_chrome_trace

    def interrupted(profiler, path):
        signal.raise_signal(signal.SIGINT)
        export(profiler, path)

    def train():
        optimizer = new_optimizer()
        with stallmap.recording(tmp_path, warmup=1, steps=2):
            make_steps(optimizer, 5)

    monkeypatch.setattr(torch.profiler.profile, "export_chrome_trace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert len(list(tmp_path.glob("rank0.trace.*"))) == 1
    assert stallmap.load(tmp_path).warnings == ()


def test_a_training_thread_that_ends_early_saves_its_steps(tmp_path):
    with (
        pytest.warns(RuntimeWarning, match="after 2 of"),
        stallmap.recording(tmp_path, warmup=1),
        ThreadPoolExecutor() as threads,
    ):
        threads.submit(make_steps, new_optimizer(), 3).result()
    assert len(list(tmp_path.glob("rank0.trace.*"))) == 1
    assert captured(tmp_path) == [1, 2]


def test_a_write_that_kineto_lets_fail_is_reported_with_its_cause(tmp_path, capfd):
    optimizer, limits = new_optimizer(), resource.getrlimit(resource.RLIMIT_FSIZE)

    def train():
        with stallmap.recording(tmp_path, warmup=1, steps=100):
            resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
            try:
                make_steps(optimizer, 102)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.warns(RuntimeWarning, match="capture failed: File too large"):
        train()
    assert not list(tmp_path.glob("rank*"))


def test_kinetos_warnings_are_kept_and_its_announcements_are_not(tmp_path, monkeypatch, capfd):
    stop = torch.profiler.profile.stop_trace
    full = "WARNING:2026-01-01 00:00:00 7:7 CuptiActivityApi.cpp:1] Exceeded max GPU buffer count\n"

    def stop_with_warning(profiler):
        os.write(2, full.encode())
        stop(profiler)

    monkeypatch.setattr(torch.profiler.profile, "stop_trace", stop_with_warning)
    with (
        pytest.warns(RuntimeWarning, match="profiler warned: Exceeded max GPU buffer count"),
        stallmap.recording(tmp_path, warmup=1, steps=2, shapes=True),
    ):
        make_steps(new_optimizer(), 4)
    assert capfd.readouterr().err == full


@pytest.mark.parametrize(
    ("cuda", "graphs", "chosen", "detaches"),
    [
        ("12.6", True, None, True),
        ("12.4", False, None, True),
        ("12.4", True, None, False),
        ("13.0", False, "0", False),
    ],
)
def test_cupti_is_detached_where_that_is_safe(monkeypatch, cuda, graphs, chosen, detaches):
    from stallmap.record.probe.kineto import may_detach

    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(os, "environ", {"TEARDOWN_CUPTI": chosen} if chosen else {})
    assert may_detach(graphs) == detaches
