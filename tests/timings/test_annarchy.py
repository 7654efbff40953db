import shutil
from xml.etree import ElementTree

import pytest

import stallmap
from stallmap.topics.timings.reader import markup
from tests.timings.simulations import document, network, write_xml

XML, CSV = "results_openmp_1threads.xml", "profile_net1_openmp_1threads.csv"


def load_text(folder, text, encoding="utf-8", **options):
    (folder / "profile").write_text(text, encoding=encoding)
    return stallmap.load(folder / "profile", **options)


def rows(profile):
    return profile.timings.select("test", "scope", "object", "function", "duration_ns").rows()


@pytest.mark.parametrize("block_bytes", [markup.BLOCK_BYTES, 701])
def test_every_sample_is_what_an_xml_parser_finds(fixtures, monkeypatch, block_bytes):
    monkeypatch.setattr(markup, "BLOCK_BYTES", block_bytes)
    path = fixtures / "annarchy" / "rate_1thread" / XML
    expected = [
        (place // 13, *map(each.findtext, ("obj_type", "name", "func")), float(word) * 1000)
        for place, each in enumerate(ElementTree.parse(path).iter("dataset"))
        for word in each.findtext("raw_data").split()
    ]
    timers = stallmap.load(path).timers().explode("samples_ns")
    assert timers.select("test", "scope", "object", "function", "samples_ns").rows() == expected


@pytest.mark.parametrize(
    ("test", "unit"),
    [
        (network(), "us"),
        (network(0.006, 0.003, 0.001), "s"),
        (network(6.1, 0, 0.1) | {"net network record": [0] * 4}, "s"),
        (network(6, 0, 1) | {"net network record": [0] * 4}, "us"),
        (network() | {"net network proj_post_event": [1.0] * 4}, "s"),
    ],
)
def test_the_unit_is_inferred_and_stated(tmp_path, test, unit):
    [config] = stallmap.timings(write_xml(tmp_path, test)).configs.to_dicts()
    assert config["file_unit"] == unit
    assert config["unit_reason"].startswith("inferred")


def test_a_matching_csv_shows_that_long_steps_are_in_seconds(tmp_path):
    path = write_xml(tmp_path, network())
    (tmp_path / CSV).write_text("overall,400.0,100.0\na_psp,160.0,40.0\n")
    assert stallmap.timings(path).configs["mean_ns"].to_list() == [100e9]


def test_the_unit_can_be_given(tmp_path):
    profile = stallmap.load(write_xml(tmp_path, network()), unit="ms")
    assert stallmap.timings(profile).configs.select("mean_ns", "unit_reason").row(0) == (
        100e6,
        "as given",
    )


def test_uptime_is_discarded_and_a_fine_xml_is_preferred_to_its_csv(fixtures):
    profile = stallmap.load(fixtures / "annarchy" / "v5_rate" / XML)
    assert "uptime" in profile.warnings[0]
    assert profile.timings["duration_ns"].max() < 0.1e9
    assert profile.timings["per"].unique().to_list() == ["step"]


@pytest.mark.parametrize("name", ["", XML])
def test_an_erased_xml_gives_way_to_the_csv_beside_it(fixtures, name):
    profile = stallmap.load(fixtures / "annarchy" / "v5_odd_names" / name)
    assert len(profile.runs) == 1
    assert f"{CSV} is used" in profile.warnings[1]
    assert rows(profile)[:2] == [
        (0, "net", "network", "step", 275268),
        (0, "pop", "L4 - exc", "step", 25497),
    ]
    assert profile.timings.height == 24


def test_an_erased_xml_alone_says_what_is_missing_and_gives_no_finding(fixtures, tmp_path):
    result = stallmap.timings(shutil.copy(fixtures / "annarchy" / "v5_odd_names" / XML, tmp_path))
    assert "profile_net*.csv" in result.warnings[1]
    assert (result.findings, result.phases.height) == ([], 0)
    assert {"PV&SST", "L4 - exc"} < set(result.timers["object"])


def test_a_blurred_xml_is_kept_and_its_csv_is_judged(tmp_path):
    write_xml(tmp_path, network(0.0006, 0.0003, 0.0001))
    (tmp_path / CSV).write_text("overall,0.004,100.0\ncells_step,0.001,25.0\na_psp,0.0018,45.0\n")
    result = stallmap.timings(tmp_path)
    assert set(result.configs["config"]) == {"openmp-1", "openmp-1 csv"}
    assert [finding.gain for finding in result.findings] == [pytest.approx(0.45)]


def test_a_csv_left_from_another_run_is_not_used(fixtures, tmp_path):
    path = shutil.copy(fixtures / "annarchy" / "v5_odd_names" / XML, tmp_path)
    shutil.copy(fixtures / "annarchy" / "v5_rate" / CSV, tmp_path)
    assert "feedforward" not in stallmap.load(path).timings["object"]


def test_an_xml_without_datasets_uses_its_csv_or_names_it(cli, fixtures, tmp_path):
    path = write_xml(tmp_path, threads=2)
    outcome = cli("report", path)
    assert outcome.code == 2
    assert "no measurements" in outcome.err
    assert "profile_net*_openmp_2threads.csv" in outcome.err
    shutil.copy(fixtures / "annarchy" / "v5_rate" / "profile_net1_openmp_2threads.csv", tmp_path)
    assert "feedforward" in stallmap.diagnose(path)[0].title


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("<paradigm>cuda</paradigm>", ("cuda", None, None)),
        ("<paradigm>cuda</paradigm><rank>1</rank>", ("cuda1", None, 1)),
        (
            "<paradigm>openmp</paradigm><rank>0</rank><num_threads>4</num_threads>",
            ("openmp0-4", 4, 0),
        ),
    ],
)
def test_configurations_without_global_op(tmp_path, config, expected):
    timings = stallmap.load(write_xml(tmp_path, network(), network(), config=config)).timings
    assert timings.select("config", "threads", "rank").unique().rows() == [expected]
    assert timings["test"].unique().to_list() == [0, 1]


def test_ranks_are_one_run_and_the_slowest_is_judged(tmp_path):
    for rank, psp in enumerate((60, 600)):
        config = f"<paradigm>cuda</paradigm><rank>{rank}</rank>"
        write_xml(tmp_path, network(psp), config=config, name=f"{rank}.xml")
    assert len(stallmap.load(tmp_path).runs) == 1
    assert [finding.rank for finding in stallmap.diagnose(tmp_path)] == [1]


@pytest.mark.parametrize(
    ("written", "name"),
    [("A&B", "A&B"), ("A&amp;B&#228;", "A&Bä"), ("a<b", "a<b"), ("&unknown;", "&unknown;")],
)
def test_names_are_read_escaped_or_not(tmp_path, written, name):
    profile = load_text(tmp_path, document({f"pop {written} step": [5.5]}))
    assert (profile.timings["object"].to_list(), profile.warnings) == ([name], ())


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "").replace(" </raw", "</raw"),
        lambda text: text.replace("0 ", "0\n\t "),
        lambda text: text.replace(".", ","),
        lambda text: '<?xml version="1.0"?>\n<!-- <dataset> -->' + text,
    ],
)
def test_another_layout_reads_the_same(tmp_path, change):
    text = document(network(), network(61.5))
    expected = rows(load_text(tmp_path, text))
    profile = load_text(tmp_path, change(text), "utf-16")
    assert (rows(profile), profile.warnings) == (expected, ())


def test_a_cut_file_keeps_its_whole_datasets_and_its_shares(tmp_path):
    text = document(network(), network())
    profile = load_text(tmp_path, text[: text.rindex("40.0000")])
    assert profile.timers().height == 9
    assert profile.sources[0].skipped_records == 1
    assert "no closing tag" in profile.warnings[0]
    assert stallmap.timings(profile).objects["share"][0] == pytest.approx(0.4)


def test_damage_costs_only_what_it_hits(tmp_path):
    text = document(network()).replace("60.0000 60.0000", "oops -nan", 1)
    profile = load_text(tmp_path, text.replace("<name>a</name>", "<name>a"))
    assert profile.sources[0].skipped_records == 3
    assert dict(profile.timings.group_by("object").len().rows()) == {
        "network": 10,
        "b": 4,
        "cells": 4,
    }


def test_entities_are_refused(tmp_path):
    (tmp_path / "secret").write_text("hidden")
    doctype = f'<!DOCTYPE root [<!ENTITY x SYSTEM "{(tmp_path / "secret").as_uri()}">]>\n'
    with pytest.raises(stallmap.InputError, match="entities, which are never expanded"):
        load_text(tmp_path, doctype + document({"pop &x; step": [1.0]}))


def test_csv_names_split_on_known_functions(tmp_path):
    lines = ["overall,1.0,100.0", "my_pop_step,0.5,50", "a,b_psp,0.1,10", "a,b_step,0.1,10"]
    profile = load_text(tmp_path, "\n".join([*lines, "x_post_event,0.2,20", "record,0.0"]))
    assert [row[1:4] for row in rows(profile)[1:]] == [
        ("pop", "my_pop", "step"),
        ("proj", "a,b", "psp"),
        ("proj", "a,b", "step"),
        ("proj", "x", "post_event"),
    ]
    assert profile.sources[0].skipped_records == 1


def test_a_spreadsheets_csv_reads_like_the_original(fixtures, tmp_path):
    path = fixtures / "annarchy" / "v5_rate" / CSV
    text = "My run;;\nlabel;seconds;percent\n" + path.read_text().replace(",", ";").replace(
        ".", ","
    )
    assert rows(load_text(tmp_path, text, "utf-8-sig")) == rows(stallmap.load(path))


@pytest.mark.parametrize("broken", [0, 1])
def test_a_damaged_overall_row_costs_no_other_row(tmp_path, broken):
    calls = ["overall,1.0,100.0\na_psp,0.5,50.0\n"] * 3
    calls[broken] = calls[broken].replace("overall,1.0", "overall,#REF!")
    profile = load_text(tmp_path, "".join(calls))
    assert profile.timings.filter(object="a")["test"].to_list() == [0, 1, 2]
    assert profile.sources[0].skipped_records == 1
    result = stallmap.timings(profile)
    assert result.findings[0].gain == 0.5
    assert "1 test without a timer for the whole step" in result.warnings[-1]


def test_uptime_alone_is_no_measurement(tmp_path):
    with pytest.raises(stallmap.InputError, match="no measurements"):
        stallmap.load(write_xml(tmp_path, {"net network proj_post_event": [1400.0]}))


def test_a_retyped_overall_row_still_starts_its_call(fixtures, tmp_path):
    original = fixtures / "annarchy" / "v5_rate" / CSV
    before, _, after = original.read_text().rpartition("overall")
    (tmp_path / CSV).write_text(f"{before}Overall.{after}")
    retyped, clean = (stallmap.load(path).timings for path in (tmp_path / CSV, original))
    assert retyped.drop("source").equals(clean.drop("source"))
