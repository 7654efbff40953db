"""Every format's own fixtures, and the means to compare and damage them."""

import gzip
import json
import re
from pathlib import Path

import stallmap
from stallmap.ingest.parsing import detect
from stallmap.io.source import Source
from stallmap.model.tables import SCHEMAS
from stallmap.report.html import render_html

FIXTURES = Path(__file__).parent.parent / "fixtures"
MOST_A_FORMAT = 6
JUNK = [
    b"\0",
    b"\xff\xfe",
    b'"',
    b",",
    b"\n",
    b"-",
    b"9" * 25,
    b"1e999",
    b"nan",
    b"{",
    b"]",
    b"<",
    b" ",
]


def content(path):
    data = path.read_bytes()
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def is_text(path):
    return (
        not content(path).startswith((b"PAR1", b"SQLite", b"\x80"))
        and ".xplane.pb" not in path.name
    )


def _samples():
    """For each format, files whose names differ in more than their digits, the smallest first."""
    found = {}
    for path in sorted(
        filter(Path.is_file, FIXTURES.rglob("*")), key=lambda p: (p.stat().st_size, p)
    ):
        for form in detect(Source.of(path)):
            shape = "".join(letter for letter in path.name if not letter.isdigit())
            found.setdefault(form.name, {}).setdefault(shape, path)
    return {name: list(paths.values())[:MOST_A_FORMAT] for name, paths in found.items()}


SAMPLES = _samples()
FILES = [path for paths in SAMPLES.values() for path in paths]


def name_of(path):
    return str(path.relative_to(FIXTURES))


def rows_of(profile):
    return {name: profile.table(name).drop("run", "source").to_dicts() for name in SCHEMAS}


def damaged(data, random):
    at = random.randrange(len(data))
    reach = at + random.choice([1, 2, 8, 64, 1024])
    lines = data.split(b"\n")
    line = random.randrange(len(lines))
    return random.choice(
        [
            data[:at],
            data[:at] + data[reach:],
            data[:at] + random.choice(JUNK) + data[at:],
            data[:at] + random.choice(JUNK) + data[at + 1 :],
            data[:at] + random.randbytes(reach - at) + data[reach:],
            b"\n".join(lines[:line] + lines[line + 1 :]),
            b"\n".join(lines[: line + 1] + lines[line:]),
        ]
    )


def report_or_refusal(path):
    """The whole job. Anything but our own error, from a reader that saw the fault, escapes."""
    try:
        report = stallmap.build_report(stallmap.load(path, cache=False, jobs=1))
        surprise = re.search("did not expect.*", json.dumps(report.to_dict(), allow_nan=False))
        assert not surprise, surprise[0]
        page = render_html(report.page)
        page.encode()  # a lone surrogate could not be written
        return page
    except stallmap.StallmapError as error:
        if "did not expect" in str(error):
            raise
        return str(error)
