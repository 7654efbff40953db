"""ANNarchy's profiles. docs/formats/annarchy.md describes the files."""

from contextlib import suppress

from stallmap.io.source import Source
from stallmap.model.errors import InputError
from stallmap.model.reading import Reading
from stallmap.readers.base import Context
from stallmap.topics.timings.reader import calls, steps
from stallmap.topics.timings.reader.pairing import combine, pair, total_ns
from stallmap.topics.timings.reader.timers import Config

__all__ = ["combine", "read", "sniff"]


def sniff(source: Source) -> bool:
    return steps.is_xml(source.head) or calls.is_csv(source.head)


def read(source: Source, context: Context) -> list[Reading]:
    if not steps.is_xml(source.head):
        return [calls.read_csv(source, context)]
    config = steps.read_config(source)
    csv = _csv_beside(source, config)
    xml = steps.read_xml(source, context, config, total_ns(csv) if csv else None)
    if csv is None and not xml.tables:
        raise source.error(f"it holds no measurements: {_why_empty(xml, config)}")
    return pair(xml, csv)


def _csv_beside(source: Source, config: Config) -> Reading | None:
    """Each network overwrites the XML and writes a CSV of its own, so the last is the match."""
    named = [
        other
        for other in source.siblings()
        if ".csv" in other.name.lower() and calls.named_config(other.name) == config
    ]
    for other in sorted(named, key=lambda each: (len(each.name), each.name), reverse=True):
        # A broken CSV is reported if the user names it, and must not cost them the XML.
        with suppress(InputError):
            if calls.is_csv(other.head):
                return calls.read_csv(other, Context())
    return None


def _why_empty(xml: Reading, config: Config) -> str:
    if xml.skipped_records:
        return "every dataset is cut off or damaged"
    if (config.threads or 1) > 1:
        return (
            "on several threads, ANNarchy 5 writes them only to "
            f"profile_net*_openmp_{config.threads}threads.csv, which is not beside this file"
        )
    return "it has no timers, as when simulate() is never called or does not finish"
