import graphlib

import grimp
import pytest

import stallmap
from stallmap.model.topic import formats, named_parts, parts
from stallmap.model.trace import reducer


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("stallmap", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_every_part_that_a_topic_names_exists():
    assert len({form.name for form in formats()}) == len(formats())
    for kind in ("findings", "notices", "sections"):
        assert all(map(callable, parts(kind)))
    for kind in ("derived", "report_keys", "commands"):
        assert all(map(callable, named_parts(kind).values()))
    assert all(part.name for part in parts("reducer"))


def test_two_reducers_cannot_share_a_cached_result():
    taken = next(parts("reducer")).name
    with pytest.raises(ValueError, match=taken):
        reducer(taken)


@pytest.mark.parametrize("name", [f.name for f in formats() if f.name != "parquet_export"])
def test_a_topic_that_is_passed_over_has_nothing_to_say(name, fixtures):
    profile = stallmap.load(fixtures / name, cache=False)
    for kind in ("notices", "findings", "sections"):
        for part in set(parts(kind)) - set(parts(kind, profile)):
            assert not part(profile), part
