"""The report's section on how well the busy device is used."""

from collections.abc import Iterator

from stallmap.api.runs import section_per_run
from stallmap.model import units
from stallmap.model.profile import Profile
from stallmap.report.blocks import Block, Section, Stat, Stats, Text
from stallmap.topics.efficiency.analysis.experiments import experiments
from stallmap.topics.efficiency.analysis.kernels import Kernels, kernels_of
from stallmap.topics.efficiency.analysis.rates import Rates, rates_of
from stallmap.topics.efficiency.section import charts, tables


def sections(profile: Profile) -> list[Section]:
    if not profile.ranks:
        return []
    return section_per_run(profile, lambda run: run.memo(kernels_of) is not None, _section)


def _section(run: Profile) -> Section:
    kernels, rates = run.memo(kernels_of), run.memo(rates_of)
    assert kernels
    assert rates
    blocks: list[Block | None] = [
        Stats(list(_figures(kernels, rates))) if rates.coverage else None,
        Text(" ".join(_remarks(kernels, rates)), "note"),
        charts.roofline_chart(kernels),
        tables.what_ifs(kernels, run.memo(experiments)),
        *(tables.behind(tried) for tried in run.memo(experiments) if tried.stands_out),
        tables.by_phase(kernels),
        tables.by_precision(kernels),
        tables.by_operator(kernels),
        tables.by_module(kernels),
        tables.copies(kernels),
    ]
    return Section("efficiency", "How well the device is used", list(filter(None, blocks)))


def _figures(kernels: Kernels, rates: Rates) -> Iterator[Stat]:
    least = "at least " * rates.is_lower_bound
    if rates.mfu and rates.peak_flops_per_s:
        peak = f"of {_tflops(rates.peak_flops_per_s)} in {rates.precision}"
        estimated = ", estimated" * kernels.peaks.is_estimate
        yield Stat("MFU", least + units.share(rates.mfu), peak + estimated)
    if rates.flops_per_s:
        over = "the whole step" if kernels.job.steps.marked else "the recording"
        yield Stat("FLOP rate", least + _tflops(rates.flops_per_s), f"a device, over {over}")
        if rates.mfu and rates.precision in ("fp32", "tf32") and (half := kernels.peaks.of("bf16")):
            share = units.share(rates.flops_per_s / half)
            yield Stat("Of the 16-bit peak", least + share, _tflops(half))
    yield Stat("Work known for", units.share(rates.coverage), "of kernel time")


def _remarks(kernels: Kernels, rates: Rates) -> Iterator[str]:
    if not rates.coverage:
        yield "FLOPs and MFU are unknown, since no kernel has the shapes of an operator."
        if kernels.producer == "pytorch":
            yield "Record with record_shapes=True, and without CUDA graphs."
        elif kernels.producer == "xla":
            yield "They are in the .xplane.pb file of a program that XLA compiled."
        return
    if rates.is_lower_bound:
        outcome = (
            "so the real MFU is higher" if rates.flops_per_s else "which is too little for an MFU"
        )
        yield (
            f"FLOPs are known for {units.share(rates.matrix_coverage or 0)} of the time in matrix "
            f"products, convolutions and attention, {outcome}."
        )
    unknown = not kernels.peaks.rates
    yield "The device's peaks are unknown." if unknown else f"The peaks are {kernels.peaks.basis}."
    if unknown or kernels.peaks.is_estimate:
        yield "State them with --peaks, such as bf16=989,memory=3350."
    if len(kernels.members) < len(kernels.job.ranks):
        ranks = units.listed(kernels.job.ranks[member] for member in kernels.members)
        yield f"The FLOP rate is that of all ranks, and the rest that of ranks {ranks}."


def _tflops(flops_per_s: float) -> str:
    if flops_per_s < 1e11:
        return f"{units.number(float(f'{flops_per_s / 1e9:.3g}'))} GFLOP/s"
    return f"{units.number(float(f'{flops_per_s / 1e12:.3g}'))} TFLOP/s"
