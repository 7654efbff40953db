import json
from functools import partial

import numpy as np
import pytest

from stallmap import Pipeline, StepError, UsageError
from tests.tune import steps
from tests.tune.test_ranks_and_resume import SHAPES, shaped
from tests.tune.values import epoch, exact

pytestmark = [
    pytest.mark.usefixtures("probe_in_process"),
    pytest.mark.filterwarnings("ignore:step .* changes the number of samples"),
    pytest.mark.filterwarnings("ignore:the loader"),
]


def mixed(pipeline):
    return pipeline.step(steps.mix_up, batched=True)


def stacked(samples):
    return {key: np.array([sample[key] for sample in samples]) for key in ("id", "x")}


def test_a_batched_step_gets_each_batch_as_the_loop_would(pipeline):
    def summary(batch):
        return batch["x"].sum(axis=0), [len(tail) for tail in batch["tail"][0]], [(1, 2)], "done"

    wanted = [exact(summary(batch)) for batch in pipeline.loader(workers=0, batch_size=6)]
    assert epoch(pipeline.step(summary, batched=True)) == wanted
    assert epoch(pipeline.step(summary, batched=True), workers=1) == wanted


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("place", [{}, {"rank": 1, "world_size": 2}, {"drop_last": True}])
def test_where_it_runs_changes_nothing(shape, place, tmp_path):
    pipeline = mixed(shaped(shape))
    pipeline.build(tmp_path, jobs=1)
    in_the_trainer = epoch(pipeline, collate=stacked, **place)
    assert epoch(pipeline, **place) == epoch(pipeline, tmp_path, **place) == in_the_trainer


def test_workers_finish_batches_until_a_sample_is_dropped():
    source = Pipeline(range(60)).step(steps.expand)
    pipeline = mixed(source.step(partial(steps.misbehave, how="raise", at=31)))
    options = {"shuffle": False, "skip_errors": True}
    assert epoch(pipeline, **options) == epoch(pipeline, collate=stacked, **options)
    pipeline = pipeline.step(steps.with_process, batched=True)
    with pipeline.loader(workers=2, batch_size=6, **options) as loader:
        batches, processes = zip(*loader, strict=True)
        assert loader.skipped == 1
    assert [*map(exact, batches)] == [b[1][0] for b in epoch(pipeline, **options)]
    assert [pid == steps.with_process(0)[1] for pid in processes] == [False] * 5 + [True] * 5


@pytest.mark.parametrize("shape", ["one to one", "drops"])
def test_resuming_gives_the_rest(shape):
    make = partial(mixed(shaped(shape)).loader, workers=0, batch_size=7)
    loader = make()
    batches, states = zip(
        *((exact(b), json.dumps(loader.state_dict())) for b in loader), strict=True
    )
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(json.loads(state))
        assert tuple(map(exact, resumed)) == batches[done:]


def test_draws_differ_by_seed_epoch_rank_and_batch():
    pipeline = Pipeline([0]).step(steps.expand).step(lambda s: (yield from [s] * 8))
    pipeline = pipeline.step(lambda _: np.random.rand(), batched=True)
    options = {"workers": 0, "batch_size": 2, "world_size": 2}
    loaders = [pipeline.loader(seed=s, rank=rank, **options) for s in (0, 1) for rank in (0, 1)]
    assert len({draw for loader in loaders for _ in range(2) for draw in loader}) == 16


@pytest.mark.parametrize("length", [lambda n: 5000, lambda n: 5000 + n])
def test_it_may_change_its_batch_and_reuse_its_result(length, tmp_path):
    total = np.zeros(1)

    def bump(batch):
        for row in batch:
            row += 1
        total[0] = sum(row[0] for row in batch)
        return total, [total]

    pipeline = Pipeline([np.full(length(n), n) for n in range(6)]).step(np.copy, deterministic=True)
    loader = pipeline.step(bump, batched=True).loader(
        pipeline.build(tmp_path, jobs=1), workers=0, batch_size=2, shuffle=False
    )
    kept = [*loader, *loader]
    assert [(one[0], other[0]) for one, [other] in kept] == [(3, 3), (7, 7), (11, 11)] * 2


def test_tensors_go_in_and_come_out():
    import torch

    pipeline = Pipeline(range(5)).step(torch.tensor).step(torch.Tensor.neg_, batched=True)
    options = {"workers": 0, "batch_size": 3, "shuffle": False}
    assert exact(list(pipeline.loader(**options))) == exact([-torch.arange(3), -torch.arange(3, 5)])
    assert {type(batch) for batch in pipeline.loader(output="numpy", **options)} == {np.ndarray}


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda batch: 1 / 0, "in the batch that it begins, ZeroDivisionError"),
        (lambda batch: None, "a batched step must return its batch"),
        (iter, "a batched step must return its batch"),
    ],
)
def test_a_failure_is_named_and_never_skipped(step, cause):
    pipeline = Pipeline(range(4)).step(step, "whole", batched=True)
    with pytest.raises(StepError, match=f"step 'whole' failed on sample 0: {cause}"):
        epoch(pipeline, batch_size=2, shuffle=False, skip_errors=True)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda p, _: p.step(float), "follows a batched step"),
        (lambda p, _: p.step(steps.twice, batched=True), "must return its batch, not yield"),
        (lambda p, _: p.dataset(), "step 'negative' is batched"),
        (lambda p, folder: p.build(folder, split=1), "store step 'negative', which is batched"),
        (lambda p, folder: p.build(folder), "the first step is batched"),
    ],
)
def test_what_it_rules_out_is_refused(use, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        use(Pipeline(range(4)).step(np.negative, deterministic=True, batched=True), tmp_path)
