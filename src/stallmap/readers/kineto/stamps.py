"""Find the events whose times cannot be right. One of them would stretch the whole timeline."""

import numpy as np

from stallmap.readers.kineto.columns import INVALID
from stallmap.readers.timeline.events import NONE, Mask, Numbers

_FAR_FROM_ZERO_NS = 10**9
_OVERLONG_NS = 60 * 10**9


def faults(
    start: Numbers, duration: Numbers, correlation: Numbers, is_span: Mask, on_device: Mask
) -> dict[str, Mask]:
    """The spans to leave out, by the reason. Starts are as written, without the base time."""
    invalid = is_span & ((start == INVALID) | (duration < 0))
    sound = is_span & ~invalid
    unstamped = _unstamped(start, correlation, sound, on_device)
    sound &= ~unstamped
    return {
        "a negative or impossible time": invalid,
        "a start time of zero": unstamped,
        "a duration far longer than the recording": _overlong(start, duration, sound, on_device),
    }


def _unstamped(start: Numbers, correlation: Numbers, sound: Mask, on_device: Mask) -> Mask:
    """CUPTI gives zero for a time that it failed to take. A clock may also simply begin there."""
    zero, later = sound & (start <= 0), sound & (start > 0)
    if not zero.any() or not later.any():
        return np.zeros_like(zero)
    if start[later].min() >= _FAR_FROM_ZERO_NS:
        return zero
    launched_later: Mask = np.isin(correlation, correlation[later & ~on_device]) & (
        correlation != NONE
    )
    return np.asarray(on_device & launched_later & zero & (start == 0))


def _overlong(start: Numbers, duration: Numbers, sound: Mask, on_device: Mask) -> Mask:
    """ROCm has written kernels that last for days."""
    suspect = sound & on_device & (duration > _OVERLONG_NS)
    others = sound & ~suspect
    if not suspect.any() or not others.any():
        return np.zeros_like(suspect)
    recording = int((start + duration)[others].max()) - int(start[others].min())
    return suspect & (duration // 2 > recording)
