"""Everything that a program can depend on, one promise a line.

`python -m tests.releases.surface > tests/releases/COMMIT.txt` pins a release.
"""

import dataclasses
import inspect
import io
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import polars as pl
import typer

import stallmap
from stallmap.cli.main import build_app, main

FIXTURES = Path(__file__).parents[1] / "fixtures"
JOB = FIXTURES / "faults/2-ddp-straggler"
LOG = FIXTURES / "aicb/timed_log.csv"
PIPELINE = FIXTURES / "mindspore/slow_map"
TIMERS = FIXTURES / "annarchy/rate_1thread", FIXTURES / "annarchy/rate_2threads"
TRIALS = FIXTURES / "presto/images"
LABELLED = FIXTURES / "nvprof/labelled"
JSON_COMMANDS = [
    ("report", JOB, FIXTURES / "nsys/two_gpus.sqlite", Path(__file__)),
    ("comms", LOG),
    ("compare", FIXTURES / "faults/2-ddp-healthy", JOB),
    ("queues", PIPELINE, "--operator", 1, "--detail"),
    ("timings", *TIMERS, "--raw", "--trim", 2),
    ("strategies", TRIALS),
    ("features", LABELLED, "--split", 0.6),
]
# The rest of `Profile` serves the analyses.
PROFILE_MEMBERS = {
    *("spans", "steps", "collectives", "ops", "timings", "stages", "trials", "counters", "facts"),
    *("table", "iter_spans", "runs", "only", "sources", "skipped", "warnings"),
}


def parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"argument {name}({each.name}){position} {each.kind.name.lower()}{default}"


def members(name, thing):
    own = thing if inspect.isclass(thing) else type(thing)
    names = {*dir(thing), *getattr(own, "__dataclass_fields__", ())}
    for member in PROFILE_MEMBERS & names if own is stallmap.Profile else names:
        found = getattr(own, member, None)
        inherited = not str(getattr(found, "__module__", "")).startswith("stallmap")
        if not member.startswith("_") and not (callable(found) and inherited):
            yield f"member {name}.{member}"
            if inspect.isfunction(found) or inspect.ismethod(found):
                yield from parameters(f"{name}.{member}", found)
            elif not inspect.isclass(thing):
                yield from nested(f"{name}.{member}", getattr(thing, member))


def nested(name, value):
    if isinstance(value, pl.DataFrame):
        yield from (f"column {name}.{column}" for column in value.columns)
    elif isinstance(value, list | tuple) and value and not name.endswith("sections"):
        yield from nested(f"{name}[]", value[0])
    elif dataclasses.is_dataclass(value) and not name.endswith("page"):
        for field in dataclasses.fields(value):
            yield f"member {name}.{field.name}"
            yield from nested(f"{name}.{field.name}", getattr(value, field.name))


def python_names():
    for name in stallmap.__all__:
        thing = getattr(stallmap, name)
        yield f"name {name}"
        if inspect.isclass(thing):
            yield from (f"class {name} is a {base.__name__}" for base in thing.__mro__[1:-1])
            yield from members(name, thing)
        if thing is not stallmap.Profile:
            with suppress(ValueError):  # an error class that takes only its message
                yield from parameters(name, thing)


def results():
    calls = {
        "load": (JOB,),
        "build_report": (JOB,),
        "what_if": (JOB,),
        "comms": (LOG,),
        "compare": (FIXTURES / "faults/2-ddp-healthy", JOB),
        "queues": (PIPELINE,),
        "timings": (TIMERS,),
        "strategies": (TRIALS,),
        "features": (LABELLED,),
    }
    for name, arguments in calls.items():
        yield from members(f"{name}()", getattr(stallmap, name)(*arguments))


def flags():
    for name, command in typer.main.get_command(build_app()).commands.items():
        for place, each in enumerate(command.params):
            words = each.opts if each.param_type_name == "option" else [f"argument {place}"]
            yield from (f"flag {name} {word} = {each.default!r}" for word in words)


def columns():
    with tempfile.TemporaryDirectory() as folder:
        stallmap.export(JOB, Path(folder, "tables"))
        for file in Path(folder, "tables").glob("*.parquet"):
            for column, dtype in pl.read_parquet_schema(file).items():
                yield f"table {file.stem}.{column} {dtype}"


def keys(name, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"key {name}.{key}"
            if key not in ("missing_fraction", "labels", "families"):  # keyed by the user's names
                yield from keys(f"{name}.{key}", inner)
    elif isinstance(value, list):
        for item in value:
            yield from keys(f"{name}[]", item)


def json_keys():
    for words in JSON_COMMANDS:
        out = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
        with redirect_stdout(out), redirect_stderr(io.StringIO()), suppress(SystemExit):
            main([*map(str, words), "--json"])
        yield from keys(words[0], json.loads(out.buffer.getvalue()))


def surface():
    return {*python_names(), *results(), *flags(), *columns(), *json_keys()}


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
