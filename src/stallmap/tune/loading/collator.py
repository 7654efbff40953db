"""The trainer's own part in making a batch."""

from collections.abc import Callable, Sequence
from typing import Any

from stallmap.tune.chain import Chain
from stallmap.tune.errors import StepError
from stallmap.tune.loading import batches
from stallmap.tune.loading.arenas import HeapArena
from stallmap.tune.loading.pieces import Piece
from stallmap.tune.steps import SOURCE, Step


class MixedSamples(StepError):
    """A batch's samples differ in their keys or members."""


class Collator:
    """It joins pieces, and runs the batched steps on a batch that the feed could not finish."""

    def __init__(
        self,
        steps: Sequence[Step],
        seed: int = 0,
        rank: int = 0,
        output: batches.Output | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        first = sum(not step.batched for step in steps)
        self._chain = Chain(steps[first:], first, seed=seed) if steps[first:] else None
        self._last_step = steps[first - 1].name if first else SOURCE
        self._rank, self._output, self._collate = rank, output, collate

    def batch(self, pieces: list[Piece], epoch: int, number: int) -> Any:
        try:
            if self._chain and pieces[0].batch is None:
                self._chain.epoch = epoch
                return self._finished(self._chain, pieces, number)
            if self._collate:
                return self._collate(batches.samples(pieces, self._output))
            return batches.collate(pieces, self._output)
        except batches.MismatchError as error:
            cause = f"its keys or members differ from sample {pieces[0].items[0]}'s; give `collate`"
            raise MixedSamples(self._last_step, pieces[error.args[0]].items[0], cause) from None

    def _finished(self, chain: Chain, pieces: list[Piece], number: int) -> Any:
        if self._collate:
            batch = self._collate(batches.samples(pieces, self._output))
            with chain.as_guest():
                return chain.finish((pieces[0].items[0], self._rank, number), batch)
        with chain.as_guest():
            piece = batches.finish(chain, pieces, self._rank, number, HeapArena())
        return batches.collate([piece], self._output)
