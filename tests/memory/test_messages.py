"""An out-of-memory message gets its cause from its figures."""

import json

import pytest

import stallmap

GIB = 2**30


def message(request, free, allocated, idle, processes="", rank=""):
    return (
        f"{rank}torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request:.2f} GiB. "
        f"GPU 0 has a total capacity of 80.00 GiB of which {free:.2f} GiB is free. {processes}"
        f"Of the allocated memory {allocated:.2f} GiB is allocated by PyTorch, and {idle:.2f} GiB "
        "is reserved by PyTorch but unallocated. Try expandable_segments to avoid fragmentation.\n"
    )


def findings(path):
    return [finding for finding in stallmap.diagnose(path) if finding.kind == "memory"]


def told(folder, text):
    (folder / "job.log").write_text(text)
    [finding] = findings(folder / "job.log")
    return finding


@pytest.mark.corpus
def test_each_message_of_the_corpus_gets_its_cause(corpus):
    logs = sorted((corpus / "memory").glob("oom_*.txt"))
    assert logs
    for log in logs:
        expected = json.loads(log.with_suffix(".expected.json").read_text())
        assert [finding.cause for finding in findings(log)] == [expected["cause"]]
        rows, first = stallmap.load(log).table("memory_errors"), expected["first"]
        assert rows["repeats"].sum() == expected["messages"]
        first["idle"] = first["reserved_unallocated"]
        for name in ("requested", "total", "free", "allocated", "idle", "allowed"):
            assert rows[f"{name}_bytes"][0] == pytest.approx(first[name], abs=1), (log.name, name)


OWN = "Including non-PyTorch memory, this process has {:.2f} GiB memory in use. "
OTHER = "Process 77 has {:.2f} GiB memory in use. "


@pytest.mark.parametrize(
    ("text", "cause", "advice"),
    [
        (message(2, 1, 78, 0.5), "full", "smaller micro-batch"),
        (message(4, 1, 70, 8), "fragmentation", "expandable_segments"),
        (message(4, 1, 30, 8, OTHER.format(40) + OWN.format(39)), "outside_memory", "nvidia-smi"),
        (message(4, 1, 30, 1, OWN.format(79)), "outside_memory", "in this process"),
        (message(4, 1, 30, 1, OTHER.format(79)), "outside_memory", "in this process"),
        (message(4, 40, 38, 1, "40.00 GiB allowed; "), "full", "memory_fraction"),
        (message(500, 70, 9, 0.5), "full", "Check the shapes"),
        (message(2, 1, 78, 0.5).replace("CUDA", "HIP").replace("capacity", "capacty"), "full", ""),
        (
            "RuntimeError: CUDA out of memory. Tried to allocate 1.00 GiB (GPU 1; 16.00 GiB total "
            "capacity; 13.00 GiB already allocated; 512.00 MiB free; 2.00 GiB cached)",
            "fragmentation",
            "",
        ),
    ],
    ids=["full", "split", "other", "own", "container", "fraction", "huge", "rocm", "oldest"],
)
def test_each_cause_has_its_own_fix(text, cause, advice, tmp_path):
    finding = told(tmp_path, text)
    assert (finding.cause, finding.severity) == (cause, "fatal")
    assert advice in finding.advice
    assert ("expandable" in finding.advice) == (cause == "fragmentation")


def test_the_traceback_gives_the_line_and_a_repeat_counts_once(fixtures):
    [finding] = findings(fixtures / "oom_log")
    assert (finding.ranks, finding.location.file, finding.location.line) == (
        (1,),
        "/app/gpt.py",
        61,
    )
    [row] = stallmap.load(fixtures / "oom_log").table("memory_errors").to_dicts()
    assert (row["repeats"], row["requested_bytes"], row["idle_bytes"]) == (2, 2 * GIB, GIB // 2)


def test_a_message_that_is_cut_short_claims_no_cause(tmp_path):
    finding = told(tmp_path, message(2, 1, 78, 0.5)[:100])
    assert (finding.title, "cut short" in finding.caveat) == ("GPU 0 ran out of memory", True)
