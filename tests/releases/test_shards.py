import json
from pathlib import Path

import pytest

from tests.releases.batches import STORED, digest, digests

pytestmark = [
    pytest.mark.parametrize(
        "release", sorted(Path(__file__).parent.glob("shards/*")), ids=lambda folder: folder.name
    ),
    pytest.mark.filterwarnings("ignore:step .* changes the number of samples"),
]


def pinned(release):
    return json.loads((release / "batches.json").read_text())


def test_a_releases_shards_give_the_batches_that_it_gave(release):
    assert digests(release) == pinned(release)


@pytest.mark.parametrize("options", [{"workers": 2}, {"in_memory": True}])
def test_they_do_so_through_workers_and_from_memory(release, options):
    case = "windows", "globals", "plain"
    assert digest(release, *case, **options) == pinned(release)[", ".join(case)]


def test_they_hold_every_sample(release):
    for name, pipeline in STORED.items():
        loader = pipeline.loader(release / name, workers=0, shuffle=False, collate=list)
        assert repr([sample for batch in loader for sample in batch]) == repr([*pipeline.samples()])
