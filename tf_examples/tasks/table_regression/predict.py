"""Predicts a number for each row."""

from __future__ import annotations

from typing import Any

from tf_examples.data.source import Arrays
from tf_examples.tasks.base import Batch
from tf_examples.tasks.predictor import Guide
from tf_examples.tasks.shared.tables.guide import table_guide
from tf_examples.tasks.shared.tables.predict import TablePredictor
from tf_examples.tasks.table_regression.data import target_scale
from tf_examples.tasks.table_regression.task import in_label_units


class TableRegressor(TablePredictor):
    """Gives each row's `prediction`, in the label's own units."""

    def outputs(self, batch: Batch) -> Batch:
        """Return `prediction`, [n]."""
        standardized = self.model(self.features(batch), training=False)[:, 0]
        return {"prediction": in_label_units(standardized, target_scale(self.schema))}

    def guide(self) -> Guide:
        return table_guide(Guide({"prediction": "[batch], in the label's own units."}), self.schema)

    def describe(self, outputs: Arrays, row: int) -> dict[str, Any]:
        """Return one row's prediction, to the seven digits that float32 holds."""
        value = outputs["prediction"][row]
        return {"prediction": float(f"{value:.7g}")}
