"""Feature tables from labelled profiles."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import polars as pl

from stallmap.api.loading import Data, PathLike, as_profile
from stallmap.api.outputs import refuse_inputs
from stallmap.api.result import JSON_SCHEMA
from stallmap.io.atomic import write_text
from stallmap.model.errors import UsageError
from stallmap.model.profile import Profile
from stallmap.model.units import counted, listed
from stallmap.topics.features.analysis.building import Built, build_table
from stallmap.topics.features.analysis.classifying import Classifier, Evaluation, Prediction
from stallmap.topics.features.analysis.filling import Fill, Filling
from stallmap.topics.features.analysis.gaps import (
    AttributeClasses,
    attribute_classes,
    missing_fractions,
)
from stallmap.topics.features.analysis.selection import Selection
from stallmap.topics.features.analysis.separation import label_traits
from stallmap.topics.features.analysis.table import FeatureTable, Target
from stallmap.topics.features.analysis.validation import validate
from stallmap.topics.features.files import load_filling, read_families, split_paths, write_table
from stallmap.topics.features.names import INDICATOR

__all__ = ["Features", "features", "load_filling"]

Tabular = Data | FeatureTable


def features(
    data: Tabular,
    *,
    families: Mapping[str, str] | PathLike | None = None,
    gpu: int | None = None,
    first: int | None = None,
    per: Target = "label",
    merge: Literal["mean", "min"] | None = None,
    fill: Fill = "mean",
    filling: Filling | PathLike | None = None,
    split: float | None = None,
    only: Sequence[str] = (),
    without: Sequence[str] = (),
    keep: Sequence[str] = (),
    keep_suffix: Sequence[str] = (),
    drop: Sequence[str] = (),
    drop_suffix: Sequence[str] = (),
    columns_of: Tabular | None = None,
) -> "Features":
    """One row for each profile in `LABEL/file` folders, and for each row of a saved table.

    Rows are chosen (`first`, `merge`), then split, then filled from the training rows alone, and
    columns are selected last. docs/features.md describes each argument.
    """
    if fill not in ("mean", "complete", "none"):
        raise UsageError(f"fill is mean, complete or none, not {fill!r}")
    if filling is not None and fill != "mean":
        raise UsageError(f"a saved filling decides the columns, so fill cannot be {fill}")
    selection = Selection(
        groups=only,
        without=without,
        keep=keep,
        keep_suffix=keep_suffix,
        drop=drop,
        drop_suffix=drop_suffix,
        columns=None if columns_of is None else _read(columns_of, gpu)[0].table.columns,
    )
    built, profile = _read(data, gpu)
    raw, warnings = built.table, list(built.warnings)
    if families is not None:
        known = families if isinstance(families, Mapping) else read_families(families)
        raw = raw.with_families(known)
        if unnamed := sorted(set(raw.labels) - set(known)):
            warnings.append(f"no family is given for {listed(unnamed)}")
    if first is not None:
        raw = raw.first(first, per)
    # Profiles that are aligned to a saved filling are new, and need no labels.
    warnings += validate(raw, labelled=filling is None)
    if merge is not None:
        raw = raw.merged(merge)
    if filling is not None and not isinstance(filling, Filling):
        filling = load_filling(filling)
    built = replace(built, table=raw, warnings=tuple(warnings))
    return Features(built, profile, gpu, fill, filling, split, selection)


class Features:
    """A feature table, and what can be learnt from it. Make one with `stallmap.features`."""

    def __init__(
        self,
        built: Built,
        profile: Profile,
        gpu: int | None,
        fill: Fill,
        saved: Filling | None,
        split: float | None,
        selection: Selection,
    ) -> None:
        self._profile, self._superseded, self._gpu = profile, built.superseded, gpu
        self._fill, self._selection = fill, selection
        self.raw = built.table
        self.warnings = [*built.warnings, *profile.warnings]
        train = self.raw if split is None else self._training_rows(split)
        self.filling: Filling | None = None
        if saved is not None:
            self.filling = saved.select(selection, self.raw)
        elif fill != "none":
            self.filling = Filling.fit(train, fill, selection)
        self._columns = (
            self.filling.columns
            if self.filling
            else selection.among(self.raw.columns, self.raw.groups)
        )
        if not self._columns:
            raise UsageError(_why_no_columns(self.raw, fill, selection))
        self.table = self.align(self.raw)
        self.train: FeatureTable | None = None
        self.test: FeatureTable | None = None
        if split is not None:
            self.train, self.test = self.table.split(split)

    @cached_property
    def missing(self) -> pl.DataFrame:
        """`label`, `column` and the `fraction` of its profiles that lack it, where over 0."""
        return missing_fractions(self.raw)

    @cached_property
    def classes(self) -> AttributeClasses:
        return attribute_classes(self.raw)

    @cached_property
    def traits(self) -> pl.DataFrame:
        """The kernels and calls that set each label apart."""
        return label_traits(self.raw)

    def align(self, new: Tabular) -> FeatureTable:
        """New profiles in exactly the columns of `table`, and filled in the same way."""
        table = self._new(new)
        return self.filling.apply(table) if self.filling else table.with_columns(self._columns)

    def evaluate(self, target: Target = "label") -> Evaluation:
        """Cross-validated accuracy, confusion and the best features. Needs scikit-learn."""
        return self._classifier(target).evaluate()

    def predict(self, new: Tabular, target: Target = "label") -> list[Prediction]:
        """Which label each new profile resembles, if any. Needs scikit-learn."""
        return self._classifier(target).predict(self._new(new))

    def write(self, path: PathLike) -> list[str]:
        """Save `table` as CSV or Parquet, with the two parts of a split beside it."""
        tables = {os.fspath(path): self.table}
        if self.train is not None and self.test is not None:
            tables |= zip(split_paths(os.fspath(path)), (self.train, self.test), strict=True)
        # A table that only repeats the profiles beside it may be brought up to date.
        renewed = set(map(os.path.realpath, self._superseded))
        refuse_inputs(self._profile, *(p for p in tables if os.path.realpath(p) not in renewed))
        for target, table in tables.items():
            write_table(table, target)
        return list(tables)

    def save_filling(self, path: PathLike) -> None:
        if self.filling is None:
            raise UsageError("there is no filling to save, because fill is none")
        refuse_inputs(self._profile, path)
        write_text(path, self.filling.to_json())

    def to_dict(self) -> dict[str, Any]:
        """What `stallmap features --json` prints. The cells themselves are in `write`'s file."""
        missing: dict[str, dict[str, float]] = {label: {} for label in self.raw.labels}
        for label, column, fraction in self.missing.iter_rows():
            missing[label][column] = fraction
        parts = {"train": self.train, "test": self.test}
        return {
            "schema": JSON_SCHEMA,
            "shape": self.table.shape,
            "raw_shape": self.raw.shape,
            "labels": {label: len(rows) for label, rows in self.raw.rows_of().items()},
            "families": dict(zip(self.raw.labels, self.raw.families, strict=True)),
            "columns": self.table.columns,
            "split": {name: len(t.files) for name, t in parts.items() if t is not None} or None,
            "missing_fraction": missing,
            "classes": vars(self.classes),
            "traits": self.traits.to_dicts(),
            "warnings": self.warnings,
        }

    def _training_rows(self, split: float) -> FeatureTable:
        train = self.raw.split(split)[0]
        untrained = [label for label in self.raw.rows_of() if label not in train.labels]
        cause = f"a split at {split:g} leaves no training row for {listed(untrained)}"
        if not train.files:
            raise UsageError(f"{cause}: each label has too few profiles")
        if untrained:
            self.warnings.insert(0, cause)
        return train

    def _new(self, new: Tabular) -> FeatureTable:
        built, profile = _read(new, self._gpu)
        said = (*built.warnings, *profile.warnings)
        self.warnings += [warning for warning in said if warning not in self.warnings]
        return built.table

    def _classifier(self, target: Target) -> Classifier:
        # A model takes no gaps, so a table that keeps them is filled for it.
        fill: Literal["mean", "complete"] = "complete" if self._fill == "complete" else "mean"
        return Classifier(self.raw, target, fill, self._selection)

    def _repr_html_(self) -> str:
        from stallmap.topics.features.section import section

        return section(self.raw, self.table, self.train)._repr_html_()

    def __repr__(self) -> str:
        rows, columns = self.table.shape
        return f"<Features of {counted(rows, 'profile')}: {counted(columns, 'column')}>"


def _read(data: Tabular, gpu: int | None) -> tuple[Built, Profile]:
    if isinstance(data, FeatureTable):
        return Built(data.unfilled(), (), ()), Profile()
    profile = as_profile(data)
    built = build_table(profile, gpu)
    if not built.table.files:
        paths = listed(source.path for source in profile.sources)
        raise UsageError(f"there are no kernels, calls or saved features in {paths}")
    return built, profile


def _why_no_columns(raw: FeatureTable, fill: Fill, selection: Selection) -> str:
    indicators = "indicators" in selection.groups or INDICATOR in selection.keep
    if indicators and fill != "mean":
        return "no column is left: indicators are added only by mean filling"
    if indicators and len(raw.complete().columns) == len(raw.columns):
        return "no column is left: every profile has every kernel, so there are no indicators"
    if fill == "complete" and not raw.complete().columns:
        return "no column is left: the profiles have no kernel, call or signal in common"
    groups = listed(sorted(set(raw.groups.values())))
    return f"no column is left by the selection; the table has {groups} columns"
