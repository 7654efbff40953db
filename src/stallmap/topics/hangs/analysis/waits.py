"""Who waits for whom, and the rules of blame that dumps and logs share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from stallmap.model.finding import Location

Ranks = tuple[int, ...]


@dataclass(frozen=True)
class Call:
    """What some ranks called, all alike."""

    op: str
    ranks: Ranks
    sizes: str = ""
    elements: int | None = None
    """None where ranks may differ in size."""
    dtypes: str = ""
    place: Location | None = None


@dataclass(frozen=True)
class Wait:
    """One collective, send or receive that did not finish."""

    group: str
    """In words."""
    seq: int | None
    calls: tuple[Call, ...]
    """The most common first."""
    waiters: Ranks
    blockers: Ranks = ()
    """The members that have not arrived, or are held up in an earlier call."""
    finishers: Ranks = ()

    @property
    def name(self) -> str:
        number = "" if self.seq is None else f" #{self.seq}"
        return f"{self.calls[0].op}{number} of {self.group}"


@dataclass(frozen=True)
class Blame:
    cause: str
    ranks: Ranks
    """Empty where it cannot be decided."""
    waits: tuple[Wait, ...] = ()
    suspects: Ranks = ()
    notes: tuple[str, ...] = ()
    caveat: str | None = None


@dataclass(frozen=True)
class Stack:
    idle_ns: int | None
    last_step: int | None
    resumed: bool
    own: Location | None
    innermost: Location | None


@dataclass(frozen=True)
class Hang:
    """One job at one moment. Without blames, it is healthy."""

    run: str
    world_size: int
    seen: Ranks
    """The ranks that left a dump, a stack or a message."""
    waits: Sequence[Wait] = ()
    blames: Sequence[Blame] = ()
    last_calls: Mapping[int, Call] = field(default_factory=dict)
    stacks: Mapping[int, Stack] = field(default_factory=dict)
    errors: Mapping[int, str] = field(default_factory=dict)
    """What a rank's log says of it."""
    waited_ns: int | None = None
    from_dumps: bool = False
    messages: Sequence[tuple[int | None, str]] = ()
    """What the logs say, with the rank that said it."""


def ordered(ranks: Iterable[int]) -> Ranks:
    return tuple(sorted(set(ranks)))


def may_differ_in_size(op: str) -> bool:
    bare = op.lower().replace("_", "").removeprefix("nccl")
    return bare.startswith(("alltoall", "scatter", "gather", "coalesced", "sparse", "send", "recv"))


def mismatch(wait: Wait) -> Blame | None:
    """Where members made different calls, the minority is at fault. A tie has none."""
    aspects: dict[str, Callable[[Call], object]] = {
        "op_mismatch": lambda call: call.op,
        "dtype_mismatch": lambda call: call.dtypes or None,
        "size_mismatch": lambda call: call.elements,
    }
    for cause, aspect in aspects.items():
        sides: dict[object, list[int]] = {}
        for call in wait.calls:
            if (value := aspect(call)) is not None:
                sides.setdefault(value, []).extend(call.ranks)
        if len(sides) > 1:
            most, *rest = sorted(sides.values(), key=len, reverse=True)
            others = ordered(rank for side in rest for rank in side)
            if len(most) > len(rest[0]):
                return Blame(cause, others, (wait,))
            return Blame(cause, (), (wait,), suspects=ordered([*most, *others]))
    return None


def merged(blames: Iterable[Blame]) -> list[Blame]:
    """One for each cause. A tie is dropped where one of its sides is at fault elsewhere."""
    blames = list(blames)
    guilty = {rank for blame in blames for rank in blame.ranks}
    kept: dict[tuple[str, bool], list[Blame]] = {}
    told: set[int] = set()
    for blame in sorted(blames, key=lambda blame: not blame.ranks):
        if not told.issuperset(blame.ranks) if blame.ranks else guilty.isdisjoint(blame.suspects):
            kept.setdefault((blame.cause, bool(blame.ranks)), []).append(blame)
            told.update(blame.ranks)
    return [
        Blame(
            cause,
            ordered(rank for blame in alike for rank in blame.ranks),
            tuple(wait for blame in alike for wait in blame.waits),
            ordered(rank for blame in alike for rank in blame.suspects),
            alike[0].notes,
            alike[0].caveat,
        )
        for (cause, _), alike in kept.items()
    ]


def waits_for(waits: Iterable[Wait], ranks: Collection[int]) -> tuple[Wait, ...]:
    """The waits that these ranks hold up, the largest first."""
    held = (wait for wait in waits if any(rank in ranks for rank in wait.blockers))
    return tuple(sorted(held, key=lambda wait: -len(wait.waiters)))


def distances(waits: Sequence[Wait], roots: Iterable[int]) -> dict[int, int]:
    """How many waits lie between each wait, by its position, and the nearest of the ranks."""
    holds_up: dict[int, list[int]] = {}
    for index, wait in enumerate(waits):
        for rank in wait.blockers:
            holds_up.setdefault(rank, []).append(index)
    found: dict[int, int] = {}
    queue = [(rank, 0) for rank in roots]
    for rank, distance in queue:
        for index in holds_up.pop(rank, ()):
            if index not in found:
                found[index] = distance
                queue += [(waiter, distance + 1) for waiter in waits[index].waiters]
    return found


def cycle(waits: Sequence[Wait]) -> list[Wait]:
    """Waits that each hold a rank that the one before needs, or none."""
    where = {rank: index for index, wait in enumerate(waits) for rank in wait.waiters}
    onward = [{where[rank] for rank in wait.blockers if rank in where} for wait in waits]
    cleared: set[int] = set()
    for start in range(len(waits)):
        path = {} if start in cleared else {start: iter(sorted(onward[start]))}
        while path:
            last = next(reversed(path))
            step = next((index for index in path[last] if index not in cleared), None)
            if step is None:
                cleared.add(path.popitem()[0])
            elif step in path:
                order = list(path)
                return [waits[index] for index in order[order.index(step) :]]
            else:
                path[step] = iter(sorted(onward[step]))
    return []
