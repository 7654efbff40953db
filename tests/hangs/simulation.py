"""NCCL jobs that run until nothing can move, and the dumps that they would leave."""

import pickle
from dataclasses import dataclass

START_NS = 1_700_000_000 * 10**9


@dataclass(frozen=True)
class Op:
    group: str
    name: str = "all_reduce"
    size: int = 1024
    dtype: str = "Float"
    peer: int | None = None
    line: int = 10


class Job:
    """Tensor groups of `tp` neighbours, `dp` copies of them, and `pp` pipeline stages."""

    def __init__(self, tp=2, dp=2, pp=1, steps=6):
        self.size = tp * dp * pp
        self.groups = {"0": ("default_pg", list(range(self.size)))}
        self.programs = {rank: [] for rank in range(self.size)}
        for rank, program in self.programs.items():
            stage, first = rank // (tp * dp), rank - rank % (tp * dp)
            tensor = self.group("tp", range(rank - rank % tp, rank - rank % tp + tp))
            data = self.group("dp", range(first + rank % tp, first + tp * dp, tp))
            pipe = self.group("pp", range(rank % (tp * dp), self.size, tp * dp))
            step = [Op(pipe, "recv", peer=rank - tp * dp, line=11)] * (stage > 0)
            step += [Op(tensor, "_all_gather_base", line=12)]
            step += [Op(tensor, "all_to_all", size=100 + rank, line=13)]
            step += [Op(pipe, "send", peer=rank + tp * dp, line=14)] * (stage < pp - 1)
            step += [Op(data, line=15), Op("0", size=1, line=16)]
            program += step * steps
        self.frozen = {}
        """For a rank with a stopped GPU, how many calls it is known to have finished."""

    def group(self, description, ranks):
        group = (description, list(ranks))
        known = (name for name, other in self.groups.items() if other == group)
        name = next(known, str(len(self.groups)))
        self.groups[name] = group
        return name

    def at(self, rank, line, step=4):
        return [at for at, op in enumerate(self.programs[rank]) if op.line == line][step]

    def _run(self):
        done = dict.fromkeys(self.programs, 0)

        def head(rank):
            return next(iter(self.programs[rank][done[rank] :]), None)

        def fits(rank, op, other):
            if other is None or other.group != op.group:
                return False
            if op.peer is not None:
                return other.peer == rank and other.name != op.name
            return other.name == op.name and (other == op or op.name == "all_to_all")

        moved = True
        while moved:
            moved = False
            for rank in done:
                if op := head(rank):
                    others = self.groups[op.group][1] if op.peer is None else [op.peer]
                    if all(fits(rank, op, head(other)) for other in others):
                        done |= {member: done[member] + 1 for member in {rank, *others}}
                        moved = True
        return done

    def dumps(self, *, only_open=False, ahead=3):
        """Each host has enqueued `ahead` calls beyond the one that its GPU is in."""
        for rank, reached in self._run().items():
            ops = self.programs[rank][: reached + 1 + ahead]
            yield rank, self._dump(rank, ops, self.frozen.get(rank, reached), only_open)

    def _dump(self, rank, ops, finished, only_open):
        own = {name: group for name, group in self.groups.items() if rank in group[1]}
        counts = {name: {True: 0, False: 0} for name in own}
        status = {name: [-1, -1] for name in own}
        entries = []
        for at, op in enumerate(ops):
            p2p, (description, members) = op.peer is not None, own[op.group]
            counts[op.group][p2p] += 1
            status[op.group][0] = counts[op.group][p2p]
            if at < finished:
                status[op.group][1] = counts[op.group][p2p]
            arrow = "->" if op.name == "send" else "<-"
            peers = f" {members.index(rank)}{arrow}{members.index(op.peer)}" if p2p else ""
            entry = {
                "record_id": at,
                "pg_id": list(own).index(op.group),
                "process_group": (op.group, description),
                "collective_seq_id": counts[op.group][False],
                "p2p_seq_id": counts[op.group][True],
                "is_p2p": p2p,
                "profiling_name": f"nccl:{op.name}{peers}",
                "time_created_ns": START_NS + at * 10**6,
                "input_sizes": [[op.size]],
                "input_dtypes": [op.dtype],
                "state": "completed" if at < finished else "scheduled",
                "retired": at < finished,
                "frames": [{"filename": "/app/train.py", "line": op.line, "name": "step"}],
            }
            entries += [entry] * (at >= finished or not only_open)
        return {
            "version": "2.10",
            "pg_config": {name: {"desc": g[0], "ranks": str(g[1])} for name, g in own.items()},
            "pg_status": {
                str(at): {"last_enqueued_collective": last, "last_completed_collective": done}
                for at, (last, done) in enumerate(status.values())
            },
            "entries": entries,
        }

    def write(self, folder, *, without=(), **options):
        folder.mkdir(parents=True, exist_ok=True)
        for rank, dump in self.dumps(**options):
            if rank not in without:
                (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump, 2))
        return folder
