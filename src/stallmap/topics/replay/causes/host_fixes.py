"""What to do about host code that has been named, and how surely that works."""

import re
from typing import NamedTuple

from stallmap.model import recording_format as labels
from stallmap.model import units
from stallmap.topics.replay.causes.base import IN_WORKERS_REACH, REWRITTEN_REACH, THINNED_REACH
from stallmap.topics.replay.culprits import Culprit


class HostFix(NamedTuple):
    advice: str
    reach: tuple[float, float] = REWRITTEN_REACH


IN_THE_LOSS = HostFix(
    "The loss depends on it, so it runs in every step. Replace its Python loops with operations on "
    "whole tensors, as `(a[:, None] - b).sum(-1)` replaces two."
)
_ADVICE = {
    r"^(?:cuda|cu|hip)\w*Launch": "A launch that lasts this long is mostly a kernel's first, which "
    "loads its code. Record after a longer warm-up, to see whether it recurs.",
    "^block_until_ready$": "The host waits there for work that the recorded devices do not show, "
    "such as a transfer or another device's share. Record every device, and keep inputs on the "
    "device with `jax.device_put`.",
    "^Pj[Rr]t|^PJRT|^Pjit": "That is the cost of starting a compiled program. Start fewer: compile "
    "the whole step with `jax.jit`, or several steps with `jax.lax.scan`.",
    r"(?i)^\W*(?:forward|backward)\W*$": "The pass runs in threads or kernels that the trace "
    "lacks. Record both ProfilerActivity.CPU and ProfilerActivity.CUDA, and keep every event.",
    r"Call CompiledFxGraph|Torch-Compiled Region|CompiledFunction": "The time is in the wrapper of "
    "code that was compiled earlier. Replay it as a graph: `torch.compile(model, "
    'mode="reduce-overhead")`.',
    r"^aten::(?:rand|normal|uniform)": "The data is made on the host. Make it "
    'on the device, as in `torch.randn(shape, device="cuda")`, or once before the loop.',
    f"^{labels.CLIP_GRAD}|clip_grad": "Clip all gradients at once: "
    "`torch.nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)`.",
    r"(?i)^optimizer": "The time is inside optimizer.step() and outside its operators: in hooks, "
    "or "
    "in an update on the host. `stallmap record` names the function.",
}
_MAKES_BATCHES = re.compile(r"(?i)batch|data|sample|augment|tokeni|decode|load|collat|read|preproc")


def fix_for(culprit: Culprit, *, has_device: bool, follows_fetch: bool = False) -> HostFix:
    if advice := advice_by_name(culprit.name, culprit.callee or ""):
        lacks_device = 'device="cuda"' in advice and not has_device
        return HostFix("Make the data once, before the loop." if lacks_device else advice)
    if culprit.location is None:
        return HostFix(
            f"Move `{units.shorten(culprit.name, 70)}` out of the step, or onto the device. "
            "`stallmap record` names the line that calls it."
        )
    if makes_batches(culprit):
        return HostFix(
            f"Call `{culprit.name}` ahead of training, or from a Dataset in other processes: "
            "`DataLoader(dataset, num_workers=2)`.",
            IN_WORKERS_REACH,
        )
    rarer = (
        "Run that line less often, as under `if step % 10 == 0:`, or move it out of the loop."
        if culprit.in_loop
        else f"Call it less often, as in `if step % 10 == 0: {culprit.name}(...)`, or replace its "
        "Python loops with operations on whole tensors."
    )
    if follows_fetch:
        return HostFix(
            "It runs between the loader and the model. If it prepares the batch, move it into "
            f"`collate_fn`, with workers. If not, {rarer[0].lower()}{rarer[1:]}"
        )
    return HostFix(rarer, THINNED_REACH)


def advice_by_name(*names: str) -> str | None:
    fitting = (own for words, own in _ADVICE.items() if any(re.search(words, n) for n in names))
    return next(fitting, None)


def makes_batches(culprit: Culprit) -> bool:
    is_function = culprit.location is not None and not culprit.in_loop
    return is_function and bool(_MAKES_BATCHES.search(culprit.name))
