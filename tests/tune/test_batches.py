import collections
import gc
import pickle

import numpy as np
import pytest

from stallmap import Pipeline, StepError, UsageError
from tests.tune import steps
from tests.tune.values import exact, ids

Pair = collections.namedtuple("Pair", "image label")


def first_batch(source, **options):
    return next(iter(Pipeline(source).loader(workers=0, shuffle=False, **options)))


def test_a_batch_has_the_samples_structure():
    batch = first_batch(
        [
            {
                "pair": Pair(np.full((2, 2), n), n),
                "text": "ab"[n],
                "ragged": np.arange(n + 1),
                "list": [n],
            }
            for n in range(2)
        ]
    )
    assert exact(batch) == exact(
        {
            "pair": Pair(np.array([[[0, 0], [0, 0]], [[1, 1], [1, 1]]]), np.array([0, 1])),
            "text": ["a", "b"],
            "ragged": [np.arange(1), np.arange(2)],
            "list": [[0], [1]],
        }
    )


def test_the_order_of_keys_does_not_matter_but_other_keys_do():
    assert first_batch([{"a": 1, "b": 2}, {"b": 4, "a": 3}])["a"].tolist() == [1, 3]
    with pytest.raises(StepError, match="on sample 1: its keys or members differ"):
        first_batch([{"a": 1}, {"b": 1}])
    assert first_batch([{"a": 1}, {"b": 1}], collate=list) == [{"a": 1}, {"b": 1}]


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [7] * 6 + [6]), (True, [7] * 6)])
def test_batches_are_full_whatever_steps_drop_or_add(drop_last, sizes):
    pipeline = Pipeline(range(40)).step(steps.expand).step(steps.drop_fifths).step(steps.windows)
    loader = pipeline.loader(workers=0, batch_size=7, drop_last=drop_last)
    assert [len(batch["x"]) for batch in loader] == sizes
    with pytest.raises(TypeError, match="unknown while step 'windows' runs online"):
        len(loader)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_that_are_kept_are_never_overwritten(workers):
    with Pipeline(range(200)).step(steps.expand).loader(workers=workers, batch_size=3) as loader:
        assert len(loader) == 67
        kept = [(batch["id"].copy(), batch["x"][:, 1, ::2]) for _ in range(2) for batch in loader]
    gc.collect()
    assert all((view == numbers[:, None]).all() for numbers, view in kept)


def test_a_plain_loop_gets_its_batches_without_a_copy(pipeline):
    assert not any(b["x"].flags.owndata for b in pipeline.loader(workers=1, batch_size=4))


def test_each_epoch_has_its_own_order(pipeline):
    loader = pipeline.loader(workers=0)
    first, second = ids(loader), ids(loader)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(40))
    loader.set_epoch(0)
    assert ids(loader) == first


def test_an_abandoned_loop_does_not_leak_into_the_next(pipeline):
    reference = pipeline.loader(workers=0, batch_size=4)
    reference.set_epoch(1)
    with pipeline.loader(workers=2, batch_size=4) as loader:
        abandoned = iter(loader)
        next(abandoned)
        assert exact(list(loader)) == exact(list(reference))
        with pytest.raises(UsageError, match="this loop is over"):
            next(abandoned)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"workers": -1}, "workers must be"),
        ({"rank": 2, "world_size": 2}, "rank must be from 0 to 1"),
        ({"rank": 1}, "both rank and world_size"),
        ({"output": "jax"}, "output is"),
        ({"shuffle": "yes"}, "shuffle is"),
        ({"in_memory": True}, "no step is stored"),
    ],
)
def test_wrong_options_are_refused(pipeline, options, message):
    with pytest.raises(UsageError, match=message):
        pipeline.loader(**options)


@pytest.mark.usefixtures("probe_in_process")
def test_tensors_are_stored_seeded_and_batched(tmp_path):
    import torch

    def noise(pair):
        import torch

        return pair[0] + torch.rand(2).to(pair[0].dtype), pair[1]

    pipeline = (
        Pipeline(range(6))
        .step(lambda n: (torch.full((2, 3), n, dtype=torch.bfloat16).T, n), deterministic=True)
        .step(noise)
    )
    pipeline.build(tmp_path, jobs=1)
    before = torch.get_rng_state()
    [(values, labels)] = pipeline.loader(tmp_path, workers=0, shuffle=False)
    assert torch.equal(values, torch.stack([value for value, _ in pipeline.samples()]))
    assert torch.equal(labels, torch.arange(6))
    assert torch.equal(before, torch.get_rng_state())
    assert type(first_batch([torch.ones(2)], output="numpy")) is np.ndarray
    assert type(first_batch([np.ones(2)], output="torch")) is torch.Tensor


@pytest.mark.usefixtures("probe_in_process")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_data_set_serves_torchs_persistent_workers(pipeline, tmp_path):
    from torch.utils.data import DataLoader

    dataset = pipeline.dataset(pipeline.build(tmp_path, jobs=1), seed=4)
    loader = DataLoader(dataset, 8, num_workers=1, persistent_workers=True, collate_fn=list)
    for number in range(2):
        dataset.set_epoch(number)
        wanted = list(pipeline.samples(seed=4, epoch=number))
        assert exact([sample for batch in loader for sample in batch]) == exact(wanted)
    assert exact(pickle.loads(pickle.dumps(dataset))[-1]) == exact(wanted[-1])


def test_the_data_set_refuses_to_index_what_a_step_dropped():
    dataset = Pipeline(range(10)).step(steps.expand).step(steps.drop_fifths).dataset()
    assert len(dataset.__getitems__([4, 5, 6])) == 2
    with pytest.raises(UsageError, match="index 5 gives 0 samples"):
        dataset[5]
