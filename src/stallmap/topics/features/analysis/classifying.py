"""How well labels can be told apart, and which of them a new profile resembles."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from stallmap.model.errors import UsageError, import_extra
from stallmap.model.units import listed
from stallmap.topics.features.analysis.filling import Filling
from stallmap.topics.features.analysis.likeness import Likeness
from stallmap.topics.features.analysis.selection import Selection
from stallmap.topics.features.analysis.separation import separating_features
from stallmap.topics.features.analysis.table import FeatureTable, Target
from stallmap.topics.features.analysis.validation import lonely

_FOLDS = 5
UNLIKE = "unlike any of these"


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    """The share of profiles named rightly by a model that was not trained on them."""
    baseline: float
    """The accuracy of always naming the commonest label."""
    folds: int
    labels: list[str]
    confusion: list[list[int]]
    """A row for each true label and a column for each predicted one, in the order of `labels`."""
    best_features: pl.DataFrame


@dataclass(frozen=True)
class Prediction:
    file: str
    label: str | None
    """None where the profile is unlike every label."""
    verdict: str
    probabilities: dict[str, float]
    """Likeliest first. Empty where it is unlike every label, since they would still add up to 1."""
    nearest: str
    distance: float
    """To the closest profile of `nearest`, from 0 (the same) to 1 (nothing shared)."""
    limit: float
    """The largest distance that still counts as resembling `nearest`."""


class Classifier:
    """Logistic regression, with the filling and the scaling fitted on its training rows alone.

    Labels with one profile are left out: they can be neither tested nor given a usual spread.
    """

    def __init__(
        self,
        table: FeatureTable,
        target: Target,
        fill: Literal["mean", "complete"],
        selection: Selection,
    ) -> None:
        groups = table.rows_of(target)
        self.left_out = [name for name, rows in groups.items() if len(rows) < 2]
        if len(groups) - len(self.left_out) < 2:
            cause = f"there is only {listed(groups)}"
            if self.left_out:
                cause = lonely(self.left_out, target)
            raise UsageError(
                f"classifying needs two {'labels' if target == 'label' else 'families'} with at "
                f"least two profiles each, and {cause}"
            )
        kept = table.take(row for rows in groups.values() if len(rows) > 1 for row in rows)
        self._table = replace(kept, labels=kept.targets(target))
        self._fill, self._selection = fill, selection

    def evaluate(self) -> Evaluation:
        """Stratified, shuffled cross-validation with a fixed seed."""
        table, groups = self._table, self._table.rows_of()
        folds = min(_FOLDS, *map(len, groups.values()))
        splitter = _sklearn("model_selection").StratifiedKFold(folds, shuffle=True, random_state=0)
        values, truth = table.arrays()
        guesses = truth.copy()
        for train, test in splitter.split(values, truth):
            filling, model = self._fit(table.take(train))
            guesses[test] = model.predict(filling.apply(table.take(test)).values)
        confusion = _sklearn("metrics").confusion_matrix(truth, guesses, labels=list(groups))
        filled = Filling.fit(table, self._fill, self._selection).apply(table)
        return Evaluation(
            accuracy=float((guesses == truth).mean()),
            baseline=max(map(len, groups.values())) / len(truth),
            folds=folds,
            labels=list(groups),
            confusion=confusion.tolist(),
            best_features=separating_features(filled).head(50),
        )

    def predict(self, new: FeatureTable) -> list[Prediction]:
        filling, model = self._fit(self._table)
        likeness = Likeness(self._table)
        predictions = []
        for row, chances in enumerate(model.predict_proba(filling.apply(new).values)):
            ranked = {str(model.classes_[i]): float(chances[i]) for i in np.argsort(-chances)}
            distances, limits = likeness.distances(new.take([row])), likeness.limits
            # A model always names some label, so the distances decide whether any may be named.
            label = next((name for name in ranked if distances[name] <= limits[name]), None)
            nearest = label or min(distances, key=distances.__getitem__)
            predictions.append(
                Prediction(
                    file=new.files[row],
                    label=label,
                    verdict=label or UNLIKE,
                    probabilities=ranked if label else {},
                    nearest=nearest,
                    distance=distances[nearest],
                    limit=limits[nearest],
                )
            )
        return predictions

    def _fit(self, train: FeatureTable) -> tuple[Filling, Any]:
        filling = Filling.fit(train, self._fill, self._selection)
        if not filling.columns:
            raise UsageError("no selected column is left in the training rows to classify by")
        model = _sklearn("pipeline").make_pipeline(
            _sklearn("preprocessing").StandardScaler(),
            _sklearn("linear_model").LogisticRegression(max_iter=2000),
        )
        return filling, model.fit(*filling.apply(train).arrays())


def _sklearn(module: str) -> Any:
    return import_extra(f"sklearn.{module}", "scikit-learn", "Classifying profiles")
