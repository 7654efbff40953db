"""One rank's pass over its share, cut into batches whatever the steps drop or add."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from stallmap.tune.arrays import Array
from stallmap.tune.errors import StepError
from stallmap.tune.loading.feed import Feed
from stallmap.tune.loading.order import Share
from stallmap.tune.loading.pace import Stretch
from stallmap.tune.loading.pieces import Made, Piece

_ERRORS_KEPT = 100


class Cursor(NamedTuple):
    """To go on: start at `position` in the order, and pass over `skip` samples."""

    position: int
    skip: int
    given: int = 0
    """Samples that the rank has given in this epoch."""


@dataclass
class Tally:
    skipped: int = 0
    errors: list[StepError] = field(default_factory=list)
    repeated: int = 0
    """Samples taken from beyond the share, in place of those that were dropped or skipped."""
    left_out: int = 0
    """Samples that the share gave beyond its quota."""


class Epoch:
    def __init__(
        self,
        feed: Feed,
        number: int,
        order: Array,
        share: Share,
        cursor: Cursor,
        batch_size: int,
        rank: int | None = None,
        next_order: Callable[[], Array] | None = None,
    ) -> None:
        """With a `rank`, the feed may run the batched steps, while units and batches line up.

        With `next_order`, it may start on the next epoch, which must have the same share.
        """
        self._feed, self._number, self._order = feed, number, order
        self._share, self._batch_size, self._rank = share, batch_size, rank
        self._following = next_order and partial(self._next_stretch, next_order, rank)
        self.cursor = cursor
        """Just after the last batch that was given."""
        self.tally = Tally()
        _, self._skip, self._given = cursor
        self._surplus = 0

    def batches(self, drop_last: bool) -> Iterator[list[Piece]]:
        waiting: list[Piece] = []
        held, cursor = 0, self.cursor
        for part, cursor in self._parts():
            waiting.append(part)
            held += len(part.items)
            if held == self._batch_size:
                self.cursor, held = cursor, 0
                yield waiting
                waiting = []
        if waiting and not drop_last:
            self.cursor = cursor
            yield waiting

    def _parts(self) -> Iterator[tuple[Piece, Cursor]]:
        share, size, start = self._share, self._batch_size, self.cursor.position
        stop = max(start, share.stop)
        while True:
            for position, made in self._feed.deliveries(
                self._stretch(start, stop), self._following
            ):
                if stop == share.stop and self._is_next_batch(made):
                    self._given += size
                    yield made.pieces[0], Cursor(position, size, self._given)
                    continue
                if made.pieces and not self._usable(made.pieces[0]):
                    start, self._rank = position, None
                    break
                yield from self._cut(position, made, own=stop == share.stop)
            else:
                lapped = stop - share.start >= len(self._order)
                if share.quota in (None, self._given) or (lapped and not self._given):
                    break
                start, stop = stop, stop + (share.quota or 0) - self._given
        self.tally.left_out = max(0, self._surplus - share.spare)

    def _stretch(self, start: int, stop: int) -> Stretch:
        number, astray = divmod(self._given - self._skip, self._batch_size)
        first_batch = None if self._rank is None or astray else (self._rank, number)
        return Stretch(self._number, self._order, start, stop, self._batch_size, first_batch)

    def _next_stretch(self, order: Callable[[], Array], rank: int | None) -> Stretch:
        share, first_batch = self._share, None if rank is None else (rank, 0)
        return Stretch(
            self._number + 1, order(), share.start, share.stop, self._batch_size, first_batch
        )

    def _is_next_batch(self, made: Made) -> bool:
        if len(made.pieces) != 1 or made.skipped or self._skip:
            return False
        piece, size, quota = made.pieces[0], self._batch_size, self._share.quota
        number, begun = divmod(self._given, size)
        fits = len(piece.items) == size and (quota is None or self._given + size <= quota)
        return fits and not begun and piece.batch in (None, number)

    def _usable(self, piece: Piece) -> bool:
        """A finished batch that is not the next, as after a drop, can only be passed over."""
        passed_over = self._skip >= self._batch_size or self._given == self._share.quota
        return piece.batch is None or passed_over

    def _cut(self, position: int, made: Made, own: bool) -> Iterator[tuple[Piece, Cursor]]:
        """So that no piece crosses the end of a batch or of the quota."""
        tally, quota, size, seen = self.tally, self._share.quota, self._batch_size, 0
        if made.skipped:
            tally.skipped += len(made.skipped) if own else 0
            tally.errors += made.skipped[: _ERRORS_KEPT - len(tally.errors)]
        for piece in made.pieces:
            rows = len(piece.items)
            at = min(self._skip, rows)
            self._skip -= at
            while at < rows and self._given != quota:
                room = size if quota is None else quota - self._given
                count = min(rows - at, size - self._given % size, room)
                self._given += count
                tally.repeated += 0 if own else count
                part = piece if count == rows else piece[at : at + count]
                at += count
                yield part, Cursor(position, seen + at, self._given)
            self._surplus += rows - at if own else 0
            seen += rows
