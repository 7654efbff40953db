"""Where steps end, and that the capture is bounded."""

import json
import time

import pytest

import stallmap
from stallmap.record.probe import history, memory

torch = pytest.importorskip("torch")


def model_and_optimizer():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    return model, torch.optim.SGD(model.parameters(), lr=0.1)


def backward(model, scale=lambda loss: loss):
    scale(model(torch.ones(2, 4)).sum()).backward()


def per_step(folder, name="aten::addmm"):
    """How often each captured step ran an operator."""
    spans = stallmap.load(folder).spans.drop_nulls("step")
    return dict(spans.filter(name=name).group_by("step").len().iter_rows())


def logged(folder):
    return [json.loads(line) for line in (folder / "steps.rank0.jsonl").read_text().splitlines()]


def test_optimizers_inside_the_backward_pass_give_whole_iterations(tmp_path):
    model, _ = model_and_optimizer()
    for weight in model.parameters():
        own = torch.optim.SGD([weight], lr=0.1)
        weight.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
    with stallmap.recording(tmp_path, warmup=2, steps=3):
        for _ in range(6):
            backward(model)
    assert per_step(tmp_path) == {2: 2, 3: 2, 4: 2}
    assert per_step(tmp_path, "Optimizer.step#SGD.step") == {2: 4, 3: 4, 4: 4}


def test_an_overflow_still_ends_its_step(tmp_path):
    (model, optimizer), scaler = model_and_optimizer(), torch.amp.GradScaler("cpu")
    with stallmap.recording(tmp_path, warmup=2, steps=3):
        for step in range(6):
            optimizer.zero_grad()
            factor = float("inf") if step in (0, 3) else 1e-6
            backward(model, lambda loss, factor=factor: scaler.scale(loss * factor))
            scaler.step(optimizer)
            scaler.update()
    assert per_step(tmp_path) == {2: 2, 3: 2, 4: 2}
    assert per_step(tmp_path, "Optimizer.step#SGD.step") == {2: 1, 4: 1}


def test_a_closure_that_runs_many_times_is_one_step(tmp_path):
    model, _ = model_and_optimizer()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=1e-3, max_iter=3)

    def closure():
        loss = model(torch.ones(2, 4)).square().sum()
        loss.backward()
        return loss

    with stallmap.recording(tmp_path, warmup=1, steps=2):
        for _ in range(4):
            optimizer.step(closure)
    assert per_step(tmp_path, "Optimizer.step#LBFGS.step") == {1: 1, 2: 1}
    assert min(per_step(tmp_path).values()) > 2


@pytest.mark.parametrize("count", [1, 3])
def test_step_numbers_do_not_depend_on_the_number_of_optimizers(tmp_path, count):
    pairs = [model_and_optimizer() for _ in range(count)]
    with stallmap.recording(tmp_path, warmup=3, steps=2):
        for step in range(6):
            with torch.profiler.record_function(f"iteration {step}"):
                for model, _ in pairs:
                    backward(model)
            for _, optimizer in pairs:
                optimizer.step()
    assert per_step(tmp_path, "iteration 3") == {3: 1}
    assert per_step(tmp_path, "Optimizer.step#SGD.step") == {3: count, 4: count}


def test_replays_of_a_graph_that_holds_the_update_are_steps(tmp_path, monkeypatch):
    """Without a GPU, a stand-in has CUDAGraph's three methods."""

    class Graph:
        def capture_begin(self): ...
        def capture_end(self): ...
        def replay(self):
            torch.ones(2).cumsum(0)

    monkeypatch.setattr(torch.cuda.graphs, "CUDAGraph", Graph)
    model, optimizer = model_and_optimizer()
    whole, part = Graph(), Graph()
    with stallmap.recording(tmp_path, warmup=2, steps=2):
        for _ in range(3):
            backward(model)
            optimizer.step()
        whole.capture_begin()
        optimizer.step()
        whole.capture_end()
        for _ in range(6):
            part.replay()
            whole.replay()
    assert list(per_step(tmp_path, "aten::cumsum").values()) == [2, 2]
    assert stallmap.load(tmp_path).fact("cuda_graphs") == "True"


def test_a_compiled_step_needs_no_graph_break_for_us(tmp_path):
    class Descent(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight -= 0.1 * weight.grad

    model, _ = model_and_optimizer()
    optimizer = Descent(model.parameters(), {})

    @torch.compile(backend="eager", fullgraph=True)
    def update():
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    with stallmap.recording(tmp_path, warmup=2, steps=2):
        for _ in range(8):
            backward(model)
            update()
    assert per_step(tmp_path) == {2: 2, 3: 2}


def stop_stepping(folder, then, match):
    model, optimizer = model_and_optimizer()

    def train():
        with stallmap.recording(folder, warmup=1):
            for _ in range(3):
                backward(model)
                optimizer.step()
            then(model)

    with pytest.warns(RuntimeWarning, match=f"limit after 2 of the 20 steps: {match}"):
        train()


def test_the_capture_ends_when_passes_go_on_without_a_step(tmp_path):
    def passes(_):
        weight = torch.ones((), requires_grad=True)
        for _ in range(1100):
            weight.backward()
        assert not torch.autograd._profiler_enabled()

    stop_stepping(tmp_path, passes, "no step ended in 1,000 backward passes")


def test_a_loop_with_no_safe_point_stops_filling_the_profiler(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_SHORTEST_S", 0.2)
    monkeypatch.setattr("stallmap.record.probe.session._TICK_S", 0.02)

    def infer(_):
        deadline = time.monotonic() + 60
        while not (tmp_path / "stall.rank0.json").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        for _ in range(50):
            time.sleep(0.01)
        torch.ones(2).cumsum(0)

    stop_stepping(tmp_path, infer, "no step ended for")
    assert "aten::cumsum" not in stallmap.load(tmp_path).spans["name"]


def test_the_capture_ends_when_the_process_has_grown_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "peak_bytes", memory._resident_bytes)
    monkeypatch.setattr(memory, "_MOST_LIMIT", 64 << 20)
    monkeypatch.setattr("stallmap.record.probe.session._TICK_S", 0.02)

    def grow(model):
        held, deadline = b"x" * (128 << 20), time.monotonic() + 60
        while torch.autograd._profiler_enabled() and time.monotonic() < deadline:
            time.sleep(0.05)
            backward(model)
        del held

    stop_stepping(tmp_path, grow, "the process grew by 64 MiB")


def test_every_step_is_logged_and_the_profiled_ones_are_kept_apart(tmp_path):
    model, optimizer = model_and_optimizer()
    began = time.time_ns()
    with stallmap.recording(tmp_path, warmup=6, steps=3):
        for _ in range(20):
            backward(model)
            optimizer.step()
    header, *steps = logged(tmp_path)
    assert header == {"stallmap_steps": 1, "rank": 0, "world_size": 1}
    assert [step["step"] for step in steps] == list(range(1, 20))
    assert [step["step"] for step in steps if step["profiled"]] == list(range(5, 12))
    assert began < steps[0]["end_ns"] < steps[-1]["end_ns"] < time.time_ns()
    durations = {step["step"]: step["duration_ns"] for step in steps}
    profile = stallmap.load(tmp_path)
    assert int(profile.fact("profiled_step_ns")) == sorted(durations[at] for at in (6, 7, 8))[1]
    outside = sorted(durations[at] for at in (2, 3, 4, 12, 13, 14))
    assert outside[2] <= int(profile.fact("unprofiled_step_ns")) <= outside[3]
