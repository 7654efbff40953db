"""Samples, labels, settings and shapes, from real training in this process."""

import gzip
import json
import subprocess
import sys
import threading
import time

import polars as pl
import pytest

import stallmap
from stallmap.model import recording_format as labels
from stallmap.model.tables.settings import settings_of
from stallmap.record.probe.stacks import stack_of

torch = pytest.importorskip("torch")
NUMBERS = list(range(150_000))


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Texts(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, _):
        compute(0.015)
        return {"x": torch.ones(4), "attention_mask": torch.tensor([1, 1, 1, 0])}


def noise():
    while True:
        compute(0.03)
        yield torch.ones(2, 4)


def log_metrics():
    json.dumps(NUMBERS)


def train(folder):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    double, noises, step = torch.compile(torch.relu, backend="eager", dynamic=False), noise(), 0
    with stallmap.recording(folder, warmup=1, steps=5):
        for workers in (0, 0, 1):
            for batch in torch.utils.data.DataLoader(Texts(), batch_size=2, num_workers=workers):
                step += 1
                double(torch.ones(2 + (step > 3)))
                with torch.autocast("cpu", torch.bfloat16):
                    loss = model(batch["x"] + next(noises)).sum()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
                log_metrics()
                optimizer.step()
            model.eval()
            compute(0.03)
            model.train()


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("run"))
    return stallmap.load(folder)


def spans_named(profile, prefix):
    return profile.spans.filter(pl.col("name").str.starts_with(prefix))


def test_a_sample_has_the_users_line_and_the_library_that_it_called(profile):
    assert (len(profile.runs), profile.warnings) == (1, ())
    own = profile.table("samples").filter(function="log_metrics", callee="json.dumps")
    line = log_metrics.__code__.co_firstlineno + 1
    assert set(own.select("rank", "thread", "file", "line").rows()) == {
        (0, "training", __file__, line)
    }
    assert [text.split()[0] for text in own["stack"][0].splitlines()[-2:]] == [
        "train",
        "log_metrics",
    ]


def test_samples_cover_the_steps_without_a_gap_on_the_spans_clock(profile):
    samples = profile.table("samples").filter(thread="training")
    ends = samples["time_ns"] + samples["duration_ns"]
    assert samples["time_ns"][1:].to_list() == ends[:-1].to_list()
    loads = spans_named(profile, "enumerate(DataLoader)")
    reading = samples.filter(pl.col("stack").str.contains("__getitem__"))
    inside = reading.join(loads, how="cross", suffix="_load").filter(
        pl.col("time_ns") + pl.col("duration_ns") > pl.col("start_ns"),
        pl.col("time_ns") < pl.col("start_ns") + pl.col("duration_ns_load"),
    )
    assert inside["time_ns"].n_unique() == reading.height > 0


def test_a_worker_is_sampled_without_the_stack_that_it_was_forked_from(profile):
    busy = profile.table("samples").filter(thread="worker", function="compute")
    assert set(busy["worker"]) == {0}
    assert {stack.split()[0] for stack in busy["stack"]} == {"__getitem__"}


def test_each_label_is_in_the_steps_where_its_work_was(profile):
    def steps(prefix):
        return spans_named(profile, prefix)["step"].unique().sort().to_list()

    assert steps(labels.CLIP_GRAD) == steps(labels.ITERATOR.format("noise")) == [1, 2, 3, 4, 5]
    assert steps(labels.COLLATE) == [1, 2, 3]
    assert steps(labels.WORKER_START) == [4]
    assert steps(labels.EVALUATION) == [2, 4]
    assert steps(labels.COMPILE) == [3]
    assert "size mismatch" in spans_named(profile, labels.COMPILE)["name"][0]
    assert set(spans_named(profile, "enumerate(noise)")["kind"]) == {"input"}


def test_settings_are_facts(profile):
    expected = {
        "torch_version": torch.__version__,
        "intra_op_threads": torch.get_num_threads(),
        "optimizer": "AdamW",
        "optimizer_implementation": "foreach",
        "optimizer_tensors": 2,
        "parameter_count": 20,
        "loader_dataset": "Texts",
        "loader_batch_size": 2,
        "loader_batches": 2,
        "loader_num_workers": 0,
        "padding_share": 0.25,
        "autocast_dtype": "bfloat16",
        "anomaly_mode": False,
        "torch_compile": True,
        "backwards_per_step": 1,
    }
    settings = settings_of(profile.facts, rank=0)
    assert {name: settings[name] for name in expected} == expected
    assert [loader["num_workers"] for loader in json.loads(settings["loaders"])] == [0, 1]
    noted = profile.facts.filter(pl.col("source").str.ends_with("probe.jsonl"))
    assert set(noted["name"]) <= set(settings)


def shapes_by_step(folder, sizes, **options):
    model = torch.nn.Linear(4, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = torch.utils.data.DataLoader([torch.ones(size, 4) for size in sizes], batch_size=None)
    with stallmap.recording(folder, warmup=1, steps=3, **options):
        for batch in loader:
            model(batch).sum().backward()
            optimizer.step()
    events = json.loads(gzip.decompress((folder / "rank0.trace.json.gz").read_bytes()))
    calls = [event for event in events["traceEvents"] if event["name"] == "aten::linear"]
    return [call["args"].get("Input Dims", [[None]])[0][0] for call in calls]


@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ([2] * 7, {}, [2, 2, 2]),
        ([2, 5, 2, 2, 2, 2, 2], {}, [None, None, 2]),
        ([1, 2, 3, 4, 5, 6, 7], {}, [None] * 3),
        ([1, 2, 3, 4, 5, 6, 7], {"shapes": True}, [2, 3, 4]),
    ],
)
def test_shapes_are_given_only_where_they_are_known(tmp_path, sizes, options, expected):
    assert shapes_by_step(tmp_path, sizes, **options) == expected


def test_memory_events_of_the_window_lie_in_the_captured_steps(tmp_path):
    shapes_by_step(tmp_path, [2] * 9, memory=True)
    profile = stallmap.load(tmp_path)
    times = profile.counters.filter(name="memory_allocated")["time_ns"]
    counts = [
        times.is_between(start, start + duration).sum()
        for start, duration in profile.steps.select("start_ns", "duration_ns").rows()
    ]
    assert len(counts) == 3
    assert min(counts) > 0
    assert sum(counts) == times.len()


def test_looking_at_a_thread_is_safe_while_garbage_is_collected():
    """On Python 3.11 a plain walk of `f_back` dies of a segmentation fault here."""
    code = """if True:
        import gc, sys, threading, time
        from stallmap.record.probe.stacks import stack_of
        gc.set_threshold(1)
        gc.callbacks.append(lambda *_: time.sleep(0))
        sys.setswitchinterval(1e-5)
        main = threading.get_ident()
        looker = threading.Thread(target=lambda: [len(stack_of(main)) for _ in range(300)])
        def down(depth, *_):
            return down(depth - 1, {}, {}) if depth else time.sleep(0)
        looker.start()
        while looker.is_alive():
            down(14), down(5)
        assert gc.isenabled()
    """
    assert subprocess.run([sys.executable, "-c", code], timeout=120, check=False).returncode == 0


def test_the_tracebacks_of_anomaly_mode_are_labelled(tmp_path):
    with torch.autograd.set_detect_anomaly(True):
        shapes_by_step(tmp_path, [2] * 7)
    profile = stallmap.load(tmp_path)
    assert settings_of(profile.facts)["anomaly_mode"]
    assert set(spans_named(profile, labels.ANOMALY_TRACEBACK)["step"]) == {1, 2, 3}


@pytest.mark.parametrize(
    ("module", "framework"), [("transformers.trainer", "trainer"), ("transformers.models", None)]
)
def test_the_framework_is_the_one_that_runs_the_loop(module, framework, tmp_path):
    within = {"__name__": module, "train": lambda: shapes_by_step(tmp_path, [2] * 7)}
    eval("train()", within)
    assert settings_of(stallmap.load(tmp_path).facts).get("framework") == framework


def test_workers_that_do_not_keep_up_are_named_at_their_function(tmp_path):
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = torch.utils.data.DataLoader(Texts(), 4, sampler=[0] * 48, num_workers=1)
    with stallmap.recording(tmp_path, warmup=2, steps=8):
        for batch in loader:
            model(batch["x"]).sum().backward()
            optimizer.step()
    (found,) = (own for own in stallmap.diagnose(tmp_path) if own.cause == "loader")
    assert found.location.function == "compute"


def test_a_stack_is_described_as_it_was_when_it_was_taken():
    def caller():
        return stack_of(threading.get_ident()), sys._getframe().f_lineno

    frames, line = caller()
    assert [frame.f_lineno for frame in frames[-2:]] == [line + 2, line]
