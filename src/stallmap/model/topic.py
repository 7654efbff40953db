"""What a topic adds to stallmap. The core knows topics only through this, and imports none."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from stallmap.model.profile import Profile


@dataclass(frozen=True)
class Format:
    name: str
    """Its `format` in reports."""
    title: str
    reader: str
    """The module that reads it, as `readers/base.py` describes."""
    loose: bool = False
    """It allows any text around it, so formats with an exact signature are tried first."""
    in_job_logs: bool = False
    """Its lines lie among any others, so it is read beside every other loose format that fits."""


@dataclass(frozen=True, kw_only=True)
class Topic:
    """Each part is named as `module:name` within the topic, and imported when it is needed.

    The functions take a profile, and return nothing for an input that they do not apply to.
    """

    formats: tuple[Format, ...] = ()
    tables: Mapping[str, str] = field(default_factory=dict)
    """The schemas of its own tables."""
    derived: Mapping[str, str] = field(default_factory=dict)
    """For a table, the function that gives it further rows from spans."""
    reducer: str | None = None
    """A `Reducer` to compute where a rank is parsed. Any other loads each rank again."""
    may_apply: Callable[["Profile"], bool] = lambda _: True
    """A quick test. Where it fails, a report imports none of the three parts that follow."""
    findings: str | None = None
    notices: str | None = None
    """What is wrong with the recording itself."""
    sections: str | None = None
    report_keys: Mapping[str, str] = field(default_factory=dict)
    """For a key of `report --json`, the function that fills it."""
    compared_as: str | None = None
    """The `InputKind` that tells `compare` how to time its inputs."""
    commands: Mapping[str, str] = field(default_factory=dict)


@cache
def _topics() -> dict[str, Topic]:
    packages = pkgutil.resolve_name("stallmap.topics:TOPICS")
    return {package: importlib.import_module(package).TOPIC for package in packages}


@cache
def formats() -> tuple[Format, ...]:
    """In the order in which they are tried, with their readers' full names."""
    found = (
        replace(form, reader=f"{package}.{form.reader}")
        for package, topic in _topics().items()
        for form in topic.formats
    )
    return tuple(sorted(found, key=lambda form: (form.in_job_logs, form.loose)))


def parts(
    kind: Literal["reducer", "findings", "notices", "sections", "compared_as"],
    profile: "Profile | None" = None,
) -> Iterator[Any]:
    """That part of each topic that has it, and that may apply to the profile, in page order."""
    for package, topic in _topics().items():
        if (name := getattr(topic, kind)) and (profile is None or topic.may_apply(profile)):
            yield pkgutil.resolve_name(f"{package}.{name}")


def named_parts(kind: Literal["tables", "derived", "report_keys", "commands"]) -> dict[str, Any]:
    return {
        key: pkgutil.resolve_name(f"{package}.{name}")
        for package, topic in _topics().items()
        for key, name in getattr(topic, kind).items()
    }
