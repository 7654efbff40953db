"""Record the command once, sheltered like the runs that follow."""

import json
import time
from dataclasses import replace
from pathlib import Path

from stallmap.model.errors import UsageError
from stallmap.record.brief import Entry, Runner, is_confined
from stallmap.record.folder import Options, all_saved, open_folder, traces_in
from stallmap.record.probe.plan import PLAN_VARIABLE
from stallmap.topics.fixes.analysis.race import LONGEST_START_S

_WARMUP, _CAPTURED, _AT_MOST = 5, 20, 300
_AFTERWARDS_S = 2
"""For steps without the profiler, against which the predictions are stated."""


def record_briefly(runner: Runner, folder: Path, log: Path, overwrite: bool) -> None:
    options = Options(warmup=_WARMUP, steps=_CAPTURED, overwrite=overwrite)
    with open_folder(folder, options) as own:
        saved_at = []

        def is_done() -> bool:
            journals = [journal for journal in own.tend() if journal.trained]
            if journals and all(journal.saved for journal in journals):
                saved_at.append(time.monotonic())
            waited = bool(saved_at) and saved_at[-1] - saved_at[0] > _AFTERWARDS_S
            return all_saved(journals) or waited or any(journal.failure for journal in journals)

        probed = replace(
            runner,
            writable=[*runner.writable, own.plan.folder],
            environment={PLAN_VARIABLE: json.dumps(own.plan)},
        )
        entry = Entry(log, LONGEST_START_S)
        (run,) = probed.run([entry], warmup=_WARMUP, steps=_AT_MOST, is_done=is_done)
        own.succeeded = run.failure is None
    if run.failure:
        refused = "Permission denied" in log.read_text(errors="replace")
        hint = ". If it must write somewhere itself, allow that with --writable PATH"
        raise UsageError(
            f"the command failed without any fix: {run.failure.cause}"
            + hint * (refused and is_confined(runner.writable))
        )
    if not traces_in(folder):
        raise UsageError("; ".join(own.warnings))
