"""Whether the loss with a fix still follows the baseline's."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stallmap.model.statistics import Floats
from stallmap.record.probe.trial.fixes import Proposal
from stallmap.record.probe.trial.order import NUDGED, RESEEDED

_TIMES_THE_BASELINES = 4
"""One pair of runs gives only a rough measure of how far a pair can differ."""
_TIMES_ANOTHER_SEED = 2
_OF_THE_MOVEMENT = 0.01
_OF_THE_LEVEL, _OF_THE_LEVEL_IF_COARSER = 1e-5, 2**-6
"""A hundred rounding errors of float32, and two of bfloat16."""
_FEWEST = 4


class LossCheck(NamedTuple):
    same: bool | None
    reason: str = ""


def check_loss(
    proposal: Proposal, own: Floats, baselines: Mapping[str | None, Floats]
) -> LossCheck:
    """`baselines` has the losses of the script as it is, and with each twist so far."""
    base = baselines[None]
    if min(len(base), len(own)) < _FEWEST:
        return LossCheck(None, "no loss was seen, as no backward pass began from one number")
    if not np.isfinite(base).all():
        return LossCheck(None, "the loss is not finite without the fix either")
    if not np.isfinite(own).all():
        return LossCheck(False, "the loss is no longer finite")
    off, level, movement = _distance(base, own), float(np.abs(base).mean()), float(base.std())
    rounding = level * (_OF_THE_LEVEL_IF_COARSER if proposal.coarser else _OF_THE_LEVEL)
    if off <= max(rounding, _OF_THE_MOVEMENT * movement):
        return LossCheck(True)
    if NUDGED not in baselines:
        return LossCheck(None, "the loss differs, and no second baseline shows if it always does")
    repeat = _distance(base, baselines[NUDGED])
    if off <= _TIMES_THE_BASELINES * repeat:
        if repeat > movement / 2:
            return LossCheck(None, "two baselines differ about as much as the loss moves")
        return LossCheck(True)
    if proposal.draws_anew:
        if RESEEDED not in baselines:
            return LossCheck(None, "it draws other random numbers, and time ran out to test that")
        repeat = _distance(base, baselines[RESEEDED])
        if off <= _TIMES_ANOTHER_SEED * repeat:
            return LossCheck(True, "the loss differs as it would with another seed")
    return LossCheck(
        False, f"the loss is off by {off:.3g} a step, where two baselines differ by {repeat:.3g}"
    )


def _distance(one: Floats, other: Floats) -> float:
    shared = min(len(one), len(other))
    return float(np.sqrt(np.mean((one[:shared] - other[:shared]) ** 2))) if shared else 0.0
