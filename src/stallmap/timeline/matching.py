"""Which calls on different ranks are one collective. Each such set of calls is a meeting.

Calls come in the order that their `member` (the position of their rank) issued them, with `step`,
`start`, `end` and their columns from `collectives`. `group` stands for its name and members.
"""

import numpy as np
import polars as pl

POINT_TO_POINT = pl.col("op").is_in(["send", "isend", "recv", "irecv"])
SENDS = pl.col("op").is_in(["send", "isend"])
MAY_LEAVE_EARLY = SENDS | pl.col("op").is_in(["broadcast", "reduce", "gather", "scatter"])
"""In these, some ranks can be done before the last one arrives."""
TOLERANCE_NS = 50_000
_MOST_IMPOSSIBLE = 0.25
_NEAREST = (0, -1, 1, -2, 2, -3)


def with_meetings(calls: pl.DataFrame, *, stepped: bool) -> pl.DataFrame:
    """Add `meeting`, which is null for a call with no known partner, its `series` and `turn`.

    Ranks issue a group's collectives in one order, so the n-th of a step meets the n-th.
    """
    calls = _peers_by_time(_with_peers(calls.with_columns(pl.col("op").fill_null("unknown"))))
    sender = pl.when(SENDS).then("rank").otherwise("peer")
    receiver = pl.when(SENDS).then("peer").otherwise("rank")
    calls = calls.with_columns(
        series=pl.struct(
            "group",
            op=pl.when(~POINT_TO_POINT).then("op"),
            # Uneven gathers and exchanges have a size of their own on each rank.
            bytes=pl.when(pl.col("op") == "all_reduce").then("bytes"),
            sender=pl.when(POINT_TO_POINT).then(sender),
            receiver=pl.when(POINT_TO_POINT).then(receiver),
        ).rank("dense")
    )
    own = ("series", "step", "member")
    calls = calls.with_columns(
        turn=pl.int_range(pl.len()).over(own), turns=pl.len().over(own).cast(pl.Int64)
    )
    even = (pl.col("turns").min() == pl.col("turns").max()).over("series", "step")
    calls = calls.with_columns(even=even)
    if not stepped:
        calls = _shifted(calls)
    blind = POINT_TO_POINT & pl.col("peer").is_null()
    usable = (pl.col("step") >= 0) & pl.col("even") & ~blind
    meeting = pl.when(usable).then(pl.struct("series", "step", "turn").rank("dense").cast(pl.Int64))
    calls = calls.with_columns(meeting=meeting)
    members = pl.col("member").n_unique().over("meeting")
    # More members than the group has means that several groups go by one name.
    crowded = ~POINT_TO_POINT & (members > pl.col("group_size")).fill_null(False)
    return calls.with_columns(meeting=pl.when((members > 1) & ~crowded).then("meeting")).drop(
        "turns", "even"
    )


def without_impossible(calls: pl.DataFrame) -> pl.DataFrame:
    """Undo the series that often end on one rank before they start on another, on aligned clocks.

    Their ranks are in different groups, which older traces do not name.
    """
    latest = pl.col("start").max().over("meeting")
    impossible = ~MAY_LEAVE_EARLY & (pl.col("end") + TOLERANCE_NS < latest)
    calls = calls.with_columns(wrong=pl.when(pl.col("meeting").is_not_null()).then(impossible))
    calls = calls.with_columns(pl.col("wrong").any(ignore_nulls=False).over("meeting"))
    sound = pl.col("wrong").mean().over("series") <= _MOST_IMPOSSIBLE
    return calls.with_columns(meeting=pl.when(sound).then("meeting")).drop("wrong")


def with_exchanges(calls: pl.DataFrame) -> pl.DataFrame:
    """Batched sends and receives name no peer. On aligned clocks, partners end together."""
    open_ = pl.col("meeting").is_null() & (pl.col("op") == "send_recv") & (pl.col("step") >= 0)
    loose = calls.with_row_index("row").filter(open_).sort("end", "row")
    if loose.is_empty():
        return calls.with_columns(exchange=False)
    apart = pl.col("end").diff().fill_null(0) > TOLERANCE_NS
    loose = loose.with_columns(cluster=apart.cum_sum().cast(pl.Int64))
    sound = (pl.len() > 1) & (pl.col("member").n_unique() == pl.len())
    sound &= pl.col("start").max() <= pl.col("end").min()
    paired = loose.filter(sound.over("cluster"))
    first = calls.select(pl.col("meeting").max().fill_null(0) + 1).item()
    meeting = calls["meeting"].clone().scatter(paired["row"], paired["cluster"] + first)
    return calls.with_columns(meeting, exchange=meeting.is_not_null() & open_)


def _with_peers(calls: pl.DataFrame) -> pl.DataFrame:
    """Where only two ranks of a group send or receive, each is the other's peer."""
    rank = pl.col("rank").filter(POINT_TO_POINT)
    other = pl.when(rank.n_unique() == 2).then(rank.min() + rank.max()).over("group")
    return calls.with_columns(pl.col("peer").fill_null(other - pl.col("rank")))


def _shifted(calls: pl.DataFrame) -> pl.DataFrame:
    """Without steps, ranks that began to record at different moments are lined up by time."""
    turn = calls["turn"].to_numpy().copy()
    uneven = calls.with_row_index("row").filter(~pl.col("even"), pl.col("step") >= 0)
    for series in uneven.partition_by("series"):
        members = series.partition_by("member")
        ends = np.sort(max(members, key=len)["end"].to_numpy())
        for member in members:
            nearest = np.searchsorted((ends[1:] - ends[:-1]) // 2 + ends[:-1], member["end"])
            shifts, votes = np.unique(nearest - member["turn"].to_numpy(), return_counts=True)
            turn[member["row"]] += shifts[votes.argmax()]
    return calls.with_columns(turn=turn, even=True)


def _peers_by_time(calls: pl.DataFrame) -> pl.DataFrame:
    """gloo names no peer. It is the rank that makes the transfer shortest, in most steps."""
    calls = calls.with_row_index("row").with_columns(
        place=pl.int_range(pl.len()).over("member", "step", "op")
    )
    blind = calls.filter(POINT_TO_POINT, pl.col("peer").is_null(), pl.col("step") >= 0).sort("end")
    sends, receives = blind.filter(SENDS), blind.filter(~SENDS)
    if sends.is_empty() or receives.is_empty():
        return calls.drop("row", "place")
    near = sends["end"].search_sorted(receives["end"]).to_numpy().astype(np.int64)
    wanted = ("row", "rank", "start", "end")
    offers = (sends[(near + step).clip(0, sends.height - 1)] for step in _NEAREST)
    pairs = pl.concat(
        receives.select(wanted).hstack(offer.select(pl.col(wanted).name.prefix("sent_")))
        for offer in offers
    ).filter(pl.col("sent_rank") != pl.col("rank"), pl.col("sent_start") <= pl.col("end"))
    peers: dict[int, int] = {}
    transfer = pl.max_horizontal("end", "sent_end") - pl.max_horizontal("start", "sent_start")
    closest = pairs.sort(transfer, "row", "sent_row")
    for receive, send, receiver, sender in closest["row", "sent_row", "rank", "sent_rank"].rows():
        if receive not in peers and send not in peers:
            peers[receive], peers[send] = sender, receiver
    guess = pl.col("row").replace_strict(peers, default=None, return_dtype=pl.Int32)
    usual = pl.col("guess").drop_nulls().mode().min().over("member", "op", "place")
    calls = calls.with_columns(guess=guess).with_columns(pl.col("peer").fill_null(usual))
    return calls.drop("row", "place", "guess")
