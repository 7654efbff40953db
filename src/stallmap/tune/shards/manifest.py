"""The file that says what a folder of shards holds, and what it was made from."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from stallmap.io.atomic import write_text
from stallmap.io.locations import join
from stallmap.model.errors import InputError
from stallmap.tune import fingerprint
from stallmap.tune.shards import folders
from stallmap.tune.shards.file import Compression, ShardInfo
from stallmap.tune.steps import Recipe

FORMAT = "stallmap-shards"
VERSION = 1


class StoredStep(msgspec.Struct, frozen=True):
    name: str
    fingerprint: str


class Plan(msgspec.Struct, frozen=True):
    """Everything that decides the bytes of the shards."""

    source: str
    items: int
    steps: tuple[StoredStep, ...]
    compression: Compression
    shards: int

    @classmethod
    def of(cls, recipe: Recipe, split: int, compression: Compression, shards: int) -> "Plan":
        steps = tuple(StoredStep(s.name, s.digest()) for s in recipe.steps[:split])
        source = fingerprint.of_source(recipe.source) if split else ""
        return cls(source, len(recipe.source), steps, compression, shards)

    @property
    def split(self) -> int:
        return len(self.steps)

    def shard_names(self) -> list[str]:
        """The plan's digest is in each name, so a shard of another plan is never picked up."""
        steps = [step.fingerprint for step in self.steps]
        digest = fingerprint.of_value([VERSION, self.source, steps, self.compression, self.shards])
        return [f"stallmap-{digest[:16]}-{number:05}.shard" for number in range(self.shards)]

    def ends_alike(self, recipe: Recipe) -> bool:
        """Whether the recipe can still be split here, after a step of the same name."""
        names = [step.name for step in recipe.steps[: recipe.deepest_split]]
        return not self.steps or names[self.split - 1 : self.split] == [self.steps[-1].name]

    def staleness(self, recipe: Recipe) -> str | None:
        """What has changed since the plan was made, if anything."""
        if self.split > recipe.deepest_split:
            return (
                f"step {self.steps[recipe.deepest_split].name!r} is gone or no longer deterministic"
            )
        for stored, step in zip(self.steps, recipe.steps, strict=False):
            if stored.fingerprint != step.digest():
                return f"the code or parameters of step {step.name!r} have changed"
        if self.split and self.items != len(recipe.source):
            return f"the source had {self.items:,} items and now has {len(recipe.source):,}"
        if self.split and self.source != fingerprint.of_source(recipe.source):
            return "the source has changed"
        return None


class _Header(msgspec.Struct, frozen=True):
    format: str
    version: int


class Manifest(_Header, frozen=True):
    plan: Plan
    workers: Annotated[int, msgspec.Meta(ge=0)] | None
    """The loader's default, if tuning chose one."""
    shards: tuple[ShardInfo, ...] | None
    """None until the build has finished."""
    assist: bool = False
    """Whether the training process helped those workers."""


def write(
    folder: str, plan: Plan, workers: int | None, assist: bool, shards: Sequence[ShardInfo] | None
) -> None:
    infos = None if shards is None else tuple(shards)
    manifest = Manifest(FORMAT, VERSION, plan, workers, infos, assist)
    write_text(
        join(folder, folders.MANIFEST),
        msgspec.json.format(msgspec.json.encode(manifest)).decode() + "\n",
    )


def read(folder: str) -> Manifest | None:
    path = join(folder, folders.MANIFEST)
    if (text := folders.read_bytes(path)) is None:
        return None
    try:
        header = msgspec.json.decode(text, type=_Header)
        if (header.format, header.version) != (FORMAT, VERSION):
            raise InputError(
                path,
                f"it is version {header.version} of {header.format!r}, and this stallmap reads "
                f"version {VERSION} of {FORMAT!r}",
            )
        manifest = msgspec.json.decode(text, type=Manifest)
        if manifest.shards is not None and len(manifest.shards) != manifest.plan.shards:
            raise msgspec.DecodeError("it lists the wrong number of shards")
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = f"the manifest is damaged ({error}). Delete it and build again"
        raise InputError(path, cause) from error
    return manifest
