"""The filling as a step of a scikit-learn pipeline."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stallmap.model.errors import UsageError, import_extra
from stallmap.topics.features.analysis.filling import Filling
from stallmap.topics.features.analysis.table import FeatureTable, Matrix
from stallmap.topics.features.names import TEXT_COLUMNS, guess_group


class MeanFiller:
    """Fits a `Filling` on the rows that the pipeline trains on, so no test row leaks into it.

    It takes a `FeatureTable`, a Polars or pandas frame, or an array with `columns`. Given a
    `filling`, it applies that and learns nothing. It follows scikit-learn's protocol without
    inheriting from it, so that importing it needs no extra.
    """

    def __init__(
        self, columns: Sequence[str] | None = None, filling: Filling | None = None
    ) -> None:
        self.columns = columns
        self.filling = filling

    def fit(self, features: Any, targets: Any = None) -> Self:
        self.filling_: Filling = self.filling or Filling.fit(self._table(features))
        return self

    def transform(self, features: Any) -> Matrix:
        return self._fitted().apply(self._table(features)).values

    def fit_transform(self, features: Any, targets: Any = None) -> Matrix:
        return self.fit(features).transform(features)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        return np.array(self._fitted().columns, dtype=object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"columns": self.columns, "filling": self.filling}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise UsageError(f"MeanFiller has no parameter {min(unknown)!r}")
        vars(self).update(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self.filling is not None or hasattr(self, "filling_")

    def __sklearn_tags__(self) -> Any:
        utils = import_extra("sklearn.utils", "scikit-learn", "A pipeline")
        return utils.Tags(
            estimator_type=None,
            target_tags=utils.TargetTags(required=False),
            transformer_tags=utils.TransformerTags(),
            input_tags=utils.InputTags(allow_nan=True),
        )

    def _fitted(self) -> Filling:
        if not self.__sklearn_is_fitted__():
            raise UsageError("this MeanFiller is not fitted yet; call fit first")
        return self.filling or self.filling_

    def _table(self, features: Any) -> FeatureTable:
        if isinstance(features, FeatureTable):
            return features
        if hasattr(features, "columns"):
            columns = [name for name in features.columns if name not in TEXT_COLUMNS]
            values = np.asarray(features[columns].to_numpy(), dtype=np.float64)
        else:
            columns, values = list(self.columns or ()), np.asarray(features, dtype=np.float64)
            if values.ndim != 2 or values.shape[1] != len(columns):
                raise UsageError("an array needs its column names: MeanFiller(table.columns)")
        blank = ("",) * len(values)
        groups = {name: guess_group(name) for name in columns}
        return FeatureTable(blank, blank, blank, tuple(columns), values, groups)
