"""Each cause is found where it is staged, with the gain worked out by hand, and not in its twin."""

from dataclasses import replace

import pytest

import stallmap
from stallmap.topics.efficiency.analysis.kernels import MOST_RANKS, kernels_of
from tests.efficiency.gpu import (
    A100,
    BF16,
    COPY,
    FP32,
    TF32,
    Op,
    elementwise,
    events_of,
    gains,
    product,
    profile_of,
    recorded,
    with_kernels,
)
from tests.kineto.events import kernel, text_of

FLOPS = 2 * 4096**3
GOOD_US = FLOPS / (0.7 * 312e6)
GOOD = product(BF16, 640)
SOFTMAX = "void softmax_warp_forward<float>(float*)"


def near(gain):
    return pytest.approx(gain, abs=0.015)


def efficiency(profile):
    [found] = stallmap.build_report(profile).to_dict()["efficiency"]
    return found


def test_a_well_tuned_job_gets_its_mfu_and_no_finding(tmp_path):
    profile = profile_of(tmp_path, events_of([GOOD] * 8))
    found = efficiency(profile)
    assert found["flops_per_s"] == pytest.approx(8 * FLOPS / (8 * 640 + 12) * 1e6, rel=1e-3)
    assert (found["mfu"], found["coverage"]) == (pytest.approx(found["flops_per_s"] / 312e12), 1)
    assert stallmap.diagnose(profile) == []


@pytest.mark.parametrize(("unshaped", "has_mfu"), [(1, True), (3, False)])
def test_an_mfu_needs_most_of_the_matrix_work(tmp_path, unshaped, has_mfu):
    ops = [GOOD] * 2 + [replace(GOOD, dims=None)] * unshaped
    found = efficiency(profile_of(tmp_path, events_of(ops)))
    assert found["coverage"] == found["matrix_coverage"] == pytest.approx(2 / (2 + unshaped))
    assert (found["mfu"] is not None) == has_mfu


@pytest.mark.parametrize(
    ("op", "gain"),
    [
        (product(FP32, 8000, dtype="float"), 1 - GOOD_US / 8000),
        (product(TF32, 1500, dtype="float"), 0.5),  # no more than the ratio of the peaks
        (product(FP32, 8000, None), 1 - 19.5 / 312),
        # Memory bounds this one, so it gains only by moving half the bytes.
        (product(FP32, 700, 16384, "float", 8), 1 - 2 * 16384**2 / (0.85 * 2039e3) / 700),
    ],
)
def test_precision(tmp_path, op, gain):
    assert gains(profile_of(tmp_path, events_of([op] * 8))) == {"precision": near(gain)}


def test_a_job_that_waits_for_its_host_is_promised_nothing(tmp_path):
    events = events_of([product(FP32, 90, None)] * 100, dispatch=100)
    assert gains(profile_of(tmp_path, events)) == {}


def test_the_host_limits_what_faster_kernels_gain(tmp_path):
    events = events_of([product(FP32, 100, None)] * 100, dispatch=60)
    assert gains(profile_of(tmp_path, events)) == {"precision": near(0.4)}


@pytest.mark.parametrize(
    ("gpu", "name", "advice"),
    [
        (A100, FP32, "allow_tf32"),
        ({"name": "Tesla V100-SXM2-16GB"}, "volta_sgemm_64x64_nt", "GradScaler"),
        (None, FP32, "bfloat16"),
        ({"name": "Tesla P100", "computeMajor": 6, "numSms": 56}, "maxwell_sgemm_128x64_nn", None),
        (
            {"name": "GTX 1660", "computeMajor": 7, "computeMinor": 5, "numSms": 22},
            "volta_sgemm",
            None,
        ),
    ],
)
def test_the_advice_fits_the_device(tmp_path, gpu, name, advice):
    found = stallmap.diagnose(profile_of(tmp_path, events_of([product(name, 900, None)] * 8), gpu))
    assert [advice in finding.advice for finding in found] == [True] * bool(advice)


def test_ranks_that_are_not_loaded_speed_up_too(tmp_path):
    events, world = events_of([product(FP32, 1000, None)] * 8, reduce_us=2000), MOST_RANKS + 3
    for rank in range(world):
        about = {"deviceProperties": [A100], "distributedInfo": {"rank": rank, "world_size": world}}
        (tmp_path / f"{rank}.json").write_bytes(text_of(events, **about))
    assert gains(stallmap.load(tmp_path, cache=False)) == {"precision": near(0.8 * 15 / 16)}


def test_alignment_is_judged_against_aligned_peers(tmp_path):
    odd = product(BF16, 3000, depth=4095)
    profile = profile_of(tmp_path, events_of([product(BF16, 1000), odd] * 4))
    assert gains(profile) == {"alignment": near(0.5)}
    assert "4096×4095" in stallmap.diagnose(profile)[0].evidence[1]


def test_alignment_from_a_kernels_name(tmp_path):
    name = "cutlass_80_tensorop_bf16_s16816gemm_bf16_256x128_64x3_tn_align{}"
    for align, expected in ((2, {"alignment": near(0.5)}), (8, {})):
        ops = [product(name.format(align), 1000, None)] * 8
        assert gains(profile_of(tmp_path, events_of(ops))) == expected


def test_casts_count_and_assignments_do_not(tmp_path):
    for inside, expected in (("aten::_to_copy", {"copies": near(0.2)}), (None, {})):
        ops = [Op("aten::copy_", COPY, 160, inside=inside), GOOD] * 8
        assert gains(profile_of(tmp_path, events_of(ops))) == expected


def test_a_chain_keeps_its_inputs_and_one_result(tmp_path):
    def chain(*sizes, inside=None):
        names = zip(("sin", "exp", "tanh", "neg"), sizes, strict=True)
        ops = [Op(f"aten::{n}", elementwise(n), 160, [[size]], inside=inside) for n, size in names]
        return profile_of(tmp_path, events_of([GOOD, *ops] * 4))

    assert gains(chain(*[2**26] * 4)) == {"fusion": near(3 / 8)}
    assert gains(chain(2**26, 2**25, 2**26, 2**25)) == {}
    [finding] = stallmap.diagnose(chain(*[2**26] * 4, inside="Optimizer.step#Adam.step"))
    assert "fused=True" in finding.advice
    assert "sin → exp → tanh → neg" in finding.evidence[1]


def test_small_grids_count_unless_the_rest_of_the_device_is_busy(tmp_path):
    ops = [GOOD, Op("scan", "scan_kernel", 640, kernel_args={"blocks per SM": 0.25})] * 4
    events = events_of(ops)
    assert gains(profile_of(tmp_path, events)) == {"small_grid": near(3 / 8)}
    beside = [kernel("other", e["ts"], 630, stream=9) for e in events if e["name"] == "scan_kernel"]
    assert gains(profile_of(tmp_path, events + beside)) == {}


def test_copy_rates_are_held_against_the_link(tmp_path):
    size = {"bytes": 31_000_000, "cat": "gpu_memcpy"}
    ops = [GOOD, Op("aten::copy_", "Memcpy HtoD (Pinned -> Device)", 2000, kernel_args=size)]
    report = stallmap.build_report(profile_of(tmp_path, events_of(ops)))
    [section] = (section for section in report.sections if section.key == "efficiency")
    assert section.blocks[-1].frame["used"].to_list() == [pytest.approx(0.5)]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


KERNELS = {
    "aten::mm": BF16,
    "aten::addmm": BF16,
    "aten::bmm": BF16,
    "aten::_softmax": SOFTMAX,
    "aten::_softmax_backward_data": SOFTMAX.replace("forward", "backward"),
    "aten::addcdiv_": elementwise("Addcdiv"),
}


def phases(profile):
    counts = profile.memo(kernels_of).frame["phase"].value_counts()
    return dict(counts.iter_rows())


@pytest.mark.parametrize("style", ["plain", "reentrant", "hooks", "closure"])
def test_phases_and_recomputation_in_real_training(tmp_path, torch, style):
    from torch.utils.checkpoint import checkpoint

    model = torch.nn.Sequential(
        torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8), torch.nn.Tanh()
    )
    optimizer, x = torch.optim.Adam(model.parameters()), torch.ones(4, 8, requires_grad=True)
    again = style in ("reentrant", "hooks")

    def passes():
        y = checkpoint(model, x, use_reentrant=style == "reentrant") if again else model(x)
        y.sum().backward()

    def step():
        return optimizer.step(passes) if style == "closure" else (passes(), optimizer.step())

    step()
    profile = profile_of(tmp_path, with_kernels(recorded(tmp_path, step), KERNELS))
    expected = {"forward": 2, "backward": 4, "optimizer": 4} | (
        {"recomputation": 2} if again else {}
    )
    assert phases(profile) == expected
    assert gains(profile) == ({"recomputation": near(2 / 12)} if again else {})
    seconds = sum(expected.values()) * 10
    assert efficiency(profile)["flops_per_s"] == pytest.approx(6 * 2 * 4 * 64 / seconds, rel=0.05)


def test_attention_written_by_hand_is_found_with_its_line_and_module(tmp_path, torch):
    class Attend(torch.nn.Module):
        def forward(self, q):
            return (q @ q.transpose(1, 2)).softmax(-1) @ q

    q, head, attend = torch.ones(2, 16, 8, requires_grad=True), torch.nn.Linear(8, 5), Attend()
    events = recorded(
        tmp_path, lambda: head(attend(q)).softmax(-1).sum().backward(), with_stack=True
    )
    profile = profile_of(tmp_path, with_kernels(events, KERNELS))
    [finding] = (found for found in stallmap.diagnose(profile) if found.kind == "efficiency")
    # 3 kernels forward and 5 backward, beside 3 of the head and 2 of its softmax.
    assert (finding.cause, finding.gain) == ("attention", near(8 / 13))
    assert finding.location.file.endswith("test_causes.py")
    assert set(profile.memo(kernels_of).frame["module"]) == {"Attend", "Linear", None}


def test_the_section_draws_in_a_browser(tmp_path, open_report):
    profile = profile_of(tmp_path, events_of([product(FP32, 8000, dtype="float"), GOOD]))
    stallmap.build_report(profile).write_html(tmp_path / "report.html")
    page = open_report(tmp_path / "report.html", viewport={"width": 390, "height": 800})
    section = page.locator("section", has_text="How well the device is used").last
    assert section.locator(".scatterlayer .point").count() == 2
    assert "4096×4096, 4096×4096" in section.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
