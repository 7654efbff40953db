"""Who hung the job, in words."""

from collections.abc import Iterator

from stallmap.model import units
from stallmap.model.finding import Finding, Location
from stallmap.model.profile import Profile
from stallmap.timeline.stacks import describe
from stallmap.topics.hangs.analysis import hangs, stragglers
from stallmap.topics.hangs.analysis.waits import Blame, Hang, Wait, distances, ordered
from stallmap.topics.hangs.wording import called, named, subject

_MOST_SHOWN = 3
_RECORD = (
    "Run the job under `stallmap record`, which saves every rank's collectives and Python stack "
    "when it stalls. Or set TORCH_FR_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, and "
    "collect the dump of every rank from every host."
)
_DIFFERENCES = {
    "op_mismatch": "a different operation",
    "size_mismatch": "a tensor of a different size",
    "dtype_mismatch": "a tensor of a different type",
}
_ADVICE = {
    "never_arrived": "Look at what runs between the last call and the missed one: data loading, "
    "a branch that only some ranks take, an exception, or long work such as saving or evaluating. "
    "A longer timeout helps only if that work does end.",
    "no_dump": "Look for the end of that process in its own log and in its host's `dmesg`: the "
    "kernel's out-of-memory killer, a crash, or a lost host. If it lived, it was too stuck to "
    "write.",
    "op_mismatch": "Every rank must make the same calls in the same order. Look for a branch, "
    "a `continue` or a caught exception that depends on the rank or its data, and for ranks with "
    "different numbers of batches.",
    "size_mismatch": "Pad the tensor to one size on every rank, or exchange the sizes first. "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL turns this hang into an error at the call.",
    "dtype_mismatch": "Cast the tensor to one type on every rank before the call. "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL turns this hang into an error at the call.",
    "wait_cycle": "Make every rank call its groups in the same order. Look for a collective that "
    "one of these ranks skipped or moved, and pair sends with receives in `batch_isend_irecv`.",
    "gpu_fault": "Look for Xid errors in `dmesg` and for a CUDA error in the log of that rank, and "
    "check its GPU and links with `nvidia-smi -q`. Restart without that host if they show a fault.",
    "stalled": "Look at what that line waits for: a file system, a loader's worker, a lock or a "
    "remote service.",
    "undecidable": _RECORD,
}
_NETWORK = (
    "Check that every rank's dump is here. If so, run with NCCL_DEBUG=WARN, look for link errors "
    "and Xid errors in each host's `dmesg`, and check the hosts with nccl-tests."
)


def findings(profile: Profile) -> list[Finding]:
    found = [_finding(hang, blame) for hang in profile.memo(hangs) for blame in hang.blames]
    return list(dict.fromkeys([*found, *_stragglers(profile)]))


def _finding(hang: Hang, blame: Blame) -> Finding:
    resumed = any(stack.resumed for stack in hang.stacks.values())
    place = location(hang, blame)
    title = _title(blame, place)
    if resumed and blame.cause == "never_arrived":
        title = f"{subject(blame.ranks, 'kept')} the others waiting"
    return Finding(
        kind="hang",
        cause=blame.cause,
        severity="slow" if resumed else "fatal",
        title=f"{title}, but the job went on later" if resumed else title,
        run=hang.run,
        basis="measured",
        evidence=tuple(_evidence(hang, blame)),
        advice=_advice(hang, blame),
        caveat=blame.caveat,
        location=place,
        rank=blame.ranks[0] if len(blame.ranks) == 1 else None,
        ranks=blame.ranks,
        section="hangs",
    )


def location(hang: Hang, blame: Blame) -> Location | None:
    """Where the first culprit is, or made its odd call, or else made its last."""
    if not blame.ranks:
        return None
    rank = blame.ranks[0]
    made = [call.place for wait in blame.waits for call in wait.calls if rank in call.ranks]
    stack, last = hang.stacks.get(rank), hang.last_calls.get(rank)
    now, before = stack.own if stack else None, last.place if last else None
    places = [*made, now] if blame.cause in _DIFFERENCES else [now, *made, before]
    return next(filter(None, places), None)


def _title(blame: Blame, place: Location | None) -> str:
    ranks, where = blame.ranks, blame.waits[0].name if blame.waits else "a collective"
    if difference := _DIFFERENCES.get(blame.cause):
        if not ranks:
            return f"Ranks disagree in {where}: one came with {difference}"
        return f"{subject(ranks, 'came')} to {where} with {difference}"
    if blame.cause == "wait_cycle":
        ring = f"{named(blame.suspects)} wait for each other"
        return (
            f"{subject(ranks, 'left')} the order of calls, so {ring}"
            if ranks
            else f"Deadlock: {ring}"
        )
    if blame.cause == "stalled":
        return f"{subject(ranks, 'stalled')}{f' at {describe(place)}' if place else ''}"
    return {
        "never_arrived": f"{subject(ranks, 'never')} arrived at {where}",
        "no_dump": f"{subject(ranks, 'left')} no dump, and the others wait in {where}",
        "gpu_fault": f"The GPU{'s' * (len(ranks) > 1)} of {named(ranks)} stopped",
        "undecidable": f"The job stopped in {where}, and these files cannot tell who is at fault",
    }[blame.cause]


def _evidence(hang: Hang, blame: Blame) -> Iterator[str]:
    for wait in blame.waits[:_MOST_SHOWN]:
        yield from _wait_lines(blame, wait)
    yield from blame.notes
    for rank in blame.ranks[:_MOST_SHOWN]:
        yield from _whereabouts(hang, blame, rank)
    direct = {*blame.ranks, *(rank for w in blame.waits[:_MOST_SHOWN] for rank in w.waiters)}
    behind = (hang.waits[index] for index in distances(hang.waits, direct if blame.ranks else ()))
    if victims := ordered({rank for wait in behind for rank in wait.waiters} - direct):
        yield f"{subject(victims, 'is', 'are')} only held up in turn, in other calls."
    if not blame.ranks and blame.suspects and blame.cause != "wait_cycle":
        tie = "There is no majority. " * (blame.cause in _DIFFERENCES)
        yield f"{tie}{subject(blame.suspects, 'remains', 'remain')} under suspicion."
    unseen = ordered(set(range(hang.world_size)) - {*hang.seen, *blame.ranks, *blame.suspects})
    if hang.from_dumps and unseen:
        yield f"{subject(unseen, 'left')} no dump, and cannot be cleared."
    if hang.waited_ns:
        steps = [s.last_step for s in hang.stacks.values() if s.last_step is not None]
        after = f", after step {min(steps)}" if steps else ""
        yield f"The job had stood still for {units.duration(hang.waited_ns)}{after}."


def _wait_lines(blame: Blame, wait: Wait) -> Iterator[str]:
    if blame.cause in _DIFFERENCES:
        for call in wait.calls[: 2 * _MOST_SHOWN]:
            yield f"{subject(call.ranks, 'called')} {called(call)}."
    elif blame.cause == "gpu_fault":
        holders = subject(wait.waiters, "still holds", "still hold")
        yield f"{holders} {wait.name}, which {named(wait.finishers)} finished."
    else:
        whom = f" for {named(wait.blockers)}" if wait.blockers else ""
        waiters = subject(wait.waiters, "waits", "wait")
        yield f"{waiters}{whom} in {wait.group}: {called(wait.calls[0])}."
        if blame.cause == "never_arrived" and len(wait.waiters) < len(wait.blockers):
            yield "Most members never made that call: check that it is not meant for one rank only."


def _whereabouts(hang: Hang, blame: Blame, rank: int) -> Iterator[str]:
    stack, last = hang.stacks.get(rank), hang.last_calls.get(rank)
    if stack and (place := stack.own or stack.innermost):
        deeper = stack.innermost if stack.innermost != place else None
        inside = f", inside {describe(deeper)}" if deeper else ""
        yield f"Rank {rank} is at {describe(place)}{inside}."
    elif last and blame.cause == "never_arrived":
        yield f"Rank {rank} waits in no collective. Its last was {called(last)}."
    elif hang.from_dumps and blame.cause == "never_arrived":
        yield f"Rank {rank} waits in no collective: its dump has no unfinished call."
    if rank in hang.errors:
        yield f"The log of rank {rank} says: {hang.errors[rank]}"


def _advice(hang: Hang, blame: Blame) -> str:
    if blame.cause == "undecidable" and hang.from_dumps and not blame.suspects:
        return _NETWORK
    lacks_line = blame.cause == "never_arrived" and not hang.stacks
    lacks_rank = blame.cause in _DIFFERENCES and not blame.waits
    more = " `stallmap record` shows the rank and the line." * (lacks_line or lacks_rank)
    return _ADVICE[blame.cause] + more


def _stragglers(profile: Profile) -> Iterator[Finding]:
    for run, late in profile.memo(stragglers).items():
        yield Finding(
            kind="straggler",
            cause="slow_rank",
            title=f"Rank {late.rank} keeps coming late to collectives",
            run=run,
            basis="bound",
            gain=late.late_ns / late.span_ns,
            evidence=(
                f"It made its calls {units.duration(late.late_ns)} later than the first rank "
                f"in all, over {units.duration(late.span_ns)}, mostly in {late.times} "
                "collectives.",
            ),
            advice="Record a few steps with `stallmap record` to see what that rank does.",
            caveat="These are the times at which the host made the calls. A GPU that still had "
            "work queued lost less.",
            rank=late.rank,
            section="hangs",
        )
