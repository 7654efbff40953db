"""Peaks, and what kernel names say."""

import pytest

from stallmap.readers.work.kernel_names import read_name
from stallmap.readers.work.peaks import Gpu, peaks_of
from tests.efficiency.gpu import BF16, FP32, TF32, events_of, product, profile_of

GIB = 2**30


@pytest.mark.parametrize(
    ("gpu", "bf16", "memory", "estimate"),
    [
        (Gpu(name="NVIDIA H100 80GB HBM3"), 989, 3350, False),
        (Gpu(name="NVIDIA H100 PCIe"), 756, 2000, False),
        (Gpu(name="NVIDIA A10"), 125, 600, False),
        (
            Gpu(name="A100-PG509", capability="8.0", units=108, memory_bytes=40 * GIB),
            312,
            1555,
            True,
        ),
        (
            Gpu(name="AMD Radeon", capability="AMD 9.0", units=104, memory_bytes=64 * GIB),
            181,
            1640,
            True,
        ),
        (Gpu(name="A100-SXM4-80GB MIG 2g", units=27), 78, 509.75, True),
        (Gpu(name="New", capability="9.0", units=100), 778, None, True),
        (Gpu(name="GeForce RTX 4070", capability="8.9", units=46, clock_ghz=2.5), 58.9, None, True),
        (Gpu(name="GeForce GTX 1660", capability="7.5", units=22), None, None, True),
        (Gpu(name="ARTEMIS"), None, None, False),
    ],
)
def test_a_device_gets_its_peaks_or_an_estimate_that_says_so(gpu, bf16, memory, estimate):
    peaks = peaks_of(gpu)
    assert (peaks.rates.get("bf16"), peaks.rates.get("memory")) == (bf16, memory)
    assert peaks.is_estimate == estimate


def test_stated_peaks_replace_only_those_that_they_name(tmp_path):
    events = events_of([product(BF16, 2000)])
    usual, stated = (profile_of(tmp_path, events, peaks=text) for text in (None, " FP16=156 "))
    assert usual.table("work")["floor_ns"][0] == round(2 * 4096**3 / (0.7 * 312e3))
    assert stated.table("work")["floor_ns"][0] == round(2 * 4096**3 / (0.7 * 156e3))
    assert "memory=2039" in stated.fact("peaks")


@pytest.mark.parametrize("text", ["bf17=1", "bf16", "bf16=-1", "bf16=nan", "memory=3.35e12"])
def test_wrong_peaks_are_a_usage_error(cli, fixtures, text):
    outcome = cli("report", fixtures / "kineto" / "ddp_2ranks", "--json", "--peaks", text)
    assert (outcome.code, "--peaks has" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "sort", "precision"),
    [
        (FP32, "matrix", "fp32"),
        (TF32, "matrix", "tf32"),
        (BF16, "matrix", "bf16"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize64x256x8_ffma_aligna4", "matrix", "fp32"),
        ("sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc", "matrix", "tf32"),
        ("void implicit_convolve_sgemm<__half, __half, 128>(int)", "matrix", "fp16"),
        ("void cudnn::detail::dgrad_engine<float, 512>(int)", "matrix", "fp32"),
        ("volta_h884gemm_128x128_ldg8_nn", "matrix", "fp16"),
        ("nvjet_tst_256x128_64x4_1x2_h_bz_coopA_NNT", "matrix", "bf16"),
        ("nvjet_qqtst_192x192_128x4_2x1_v_bz_coopB_TNN", "matrix", "fp8"),
        ("Cijk_Alik_Bljk_SB_Bias_MT64x16x32_MI16x16x1", "matrix", "fp32"),
        ("Cijk_Ailk_Bljk_BBS_BH_MT256x128x64_MI16x16x16x1", "matrix", "bf16"),
        ("gemm_fusion_dot_3", "matrix", None),
        ("void pytorch_flash::flash_fwd_kernel<cutlass::bfloat16_t>(Params)", "attention", None),
        ("triton_poi_fused__flash_attn_backward__scaled_mm_0", "fused", None),
        ("void fbgemm_gpu::permute_2D_data_kernel<float>(int)", "other", None),
    ],
)
def test_kernel_names(name, sort, precision):
    assert read_name(name)[:2] == (sort, precision)
