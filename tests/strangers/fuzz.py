"""Damage fixtures at random: `python -m tests.strangers.fuzz CPU_SECONDS [FORMAT...]`."""

import faulthandler
import os
import random
import shutil
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress

from polars.exceptions import PanicException

from benchmarks.harness import workspace
from stallmap import InputError
from stallmap.ingest.parsing import parse
from stallmap.io.source import Source
from stallmap.readers.base import Context
from tests.strangers.mutations import mutated
from tests.strangers.samples import SAMPLES, content, report_or_refusal

HANG_S = 120
SLOW_S = 10
MOST_NEIGHBOURS = 6


def write_input(folder, form, chance):
    """One damaged file, sometimes beside the sound files that it is analysed with."""
    sample = chance.choice(SAMPLES[form])
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    beside = [path for path in sample.parent.iterdir() if path.is_file()]
    if len(beside) <= MOST_NEIGHBOURS and chance.random() < 0.25:
        for path in beside:
            shutil.copy(path, folder)
    data = content(sample)
    for _ in range(chance.choice([1, 1, 2, 3, 8])):
        data = mutated(data, chance) or data
    (folder / sample.name).write_bytes(data)


def reader_fault(folder):
    """The loader keeps a reader's message, and not its traceback."""
    for path in folder.iterdir():
        try:
            parse(Source.of(path), Context())
        except InputError as error:
            if "did not expect" in error.cause:
                return error.__cause__
        except (Exception, PanicException):
            pass  # the fault that the caller holds
    return None


def fault_of(folder):
    """The innermost line of ours in the original error, and what went wrong there."""
    start = time.process_time()
    try:
        report_or_refusal(folder)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Polars' panics are not Exceptions
        cause = reader_fault(folder) or error
        frames = traceback.extract_tb(cause.__traceback__)
        ours = [frame for frame in frames if "stallmap" in frame.filename] or frames
        return f"{ours[-1].filename}:{ours[-1].lineno}", repr(cause)[:200]
    took = time.process_time() - start
    return (f"{took:.0f} s", "slow") if took > SLOW_S else None


def main(seconds, *forms):
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's overflows, which users would see
    folder, chance = workspace("fuzz") / f"input-{os.getpid()}", random.Random()
    tried, places = Counter(), set()
    with suppress(KeyboardInterrupt):
        while time.process_time() < float(seconds):
            form = chance.choice(forms or list(SAMPLES))
            write_input(folder, form, chance)
            tried[form] += 1
            faulthandler.dump_traceback_later(HANG_S, exit=True)
            if (fault := fault_of(folder)) and fault[0] not in places:
                places.add(fault[0])
                kept = folder.rename(folder.with_name(f"{form}-{chance.randrange(16**6):06x}"))
                print(f"{kept}\n  {': '.join(fault)}", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    print(f"{tried.total():,} inputs, {len(places)} faults: {dict(tried)}")
    sys.exit(bool(places))


if __name__ == "__main__":
    main(*sys.argv[1:])
