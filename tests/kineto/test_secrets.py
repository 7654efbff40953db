"""A trace can carry the job's environment. None of it may get any further."""

import base64
import json
import re
import zlib
from contextlib import suppress

import polars as pl
import pytest

from benchmarks.traces.generate import write_rank

SECRET = "hf_s3cr3tT0kenValue"
CONTROL = "ncclDevKernel_AllReduce"


def readable(path):
    """All the text in a file, with what is compressed inside it."""
    data = path.read_bytes()
    parts = [data]
    if data.startswith(b"PAR1"):
        parts.append(pl.read_parquet(path).write_json().encode())
    encoded = re.findall(rb"(?:[A-Za-z0-9+/]{4}){50,}(?:[A-Za-z0-9+/]{2,3}=+)?", data)
    for packed in [data, *map(base64.b64decode, encoded)]:
        if packed.startswith(b"\xff" * 4):
            parts.append(pl.read_ipc_stream(packed).write_json().encode())
        with suppress(zlib.error):
            parts.append(zlib.decompress(packed, wbits=47))
    return b"".join(parts).decode("latin-1")


@pytest.mark.parametrize("damaged", [False, True])
def test_no_secret_reaches_a_report_an_export_or_the_cache(cli, tmp_path, monkeypatch, damaged):
    trace, out, cache = tmp_path / "trace.json", tmp_path / "out", tmp_path / "cache"
    out.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    write_rank(trace, 0, 2, 1_000_000)
    root = json.loads(trace.read_text())
    root["distributedInfo"]["init_method"] = root["deviceProperties"][0]["uuid"] = SECRET
    for event in root["traceEvents"]:
        event.setdefault("args", {})["env"] = SECRET
    root["traceEvents"].append(
        {"ph": "M", "name": "process_labels", "pid": 1, "args": {"name": SECRET}}
    )
    root = {"environment": {"HF_TOKEN": SECRET}, **root, "INFO": [SECRET], "traceName": SECRET}
    text = json.dumps(root)
    if damaged:
        text = text.replace(f'{SECRET}"', f'{SECRET}"\\ "', 3)[:-3]
    trace.write_text(text)

    commands = [
        ("report", trace, "-o", out / "report.html"),
        ("report", trace, "--json"),
        ("sql", trace, "-q", "select * from facts", "--json"),
        *(("export", trace, "--to", to, "-o", out / to) for to in ("parquet", "csv", "perfetto")),
    ]
    for command in commands:
        outcome = cli(*command)
        assert outcome.code == 0, outcome.err
        assert SECRET not in outcome.out + outcome.err
    for place in (cache, *out.iterdir()):
        files = [place] if place.is_file() else filter(lambda p: p.is_file(), place.rglob("*"))
        written = "".join(map(readable, files))
        assert CONTROL in written, place
        assert SECRET not in written, place
