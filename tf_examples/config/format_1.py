"""The settings that make a run of format 1 mean what it meant when it was trained.

A default that has changed since then would change such a run's pixels, classes or splits. So its `config.yaml` is read
as if it had stated the earlier behaviour.
"""

from __future__ import annotations

from typing import Any

from tf_examples.config.families import families
from tf_examples.config.trees import Tree, merge, nest

# For every task.
_COMMON: dict[str, Any] = {"allow_non_finite_data": True, "max_skipped_share": 0.99, "as_written": True}

# Under the registry's name for the task.
_BY_TASK: dict[str, dict[str, Any]] = {}

# Splits.
_COMMON |= {"data.separate_duplicates": False, "data.selection_holdout": 0.0}

# Pictures.
_BY_TASK["image_classification"] = {"data.pixel_range": "high_byte", "data.layout": "format_1"}
_BY_TASK["image_translation"] = {"data.pixel_range": "high_byte"}
_BY_TASK["image_fitting"] = {"data.pixel_range": "high_byte"}

# Boxes.
_BY_TASK["detection"] = {
    "data.max_objects": 100,
    "data.box_format": "as_written",
    "data.crowds": "as_written",
    "data.pixel_range": "high_byte",
    "selection.most": 100,
}

# Masks.
_BY_TASK["segmentation"] = {
    "data.mask_values": "each_file",
    "data.pixel_range": "high_byte",
    "data.spacing": "as_stored",
    "data.declared_splits": False,
}

# Text.
for _task in ("text_classification", "question_answering", "pretraining", "text_to_text"):
    _BY_TASK[_task] = {"data.earlier_rules": True}

# Tables.
_BY_TASK["table_classification"] = {"data.tidy": False}
_BY_TASK["table_regression"] = {"data.tidy": False}
_BY_TASK["click_prediction"] = {"data.tidy": False}


def with_format_1_behaviour(tree: Tree) -> Tree:
    """Return a stored recipe of format 1, with the fields that were added since set to what format 1 did."""
    family = families().get(str(tree.get("family")))
    task = family.tasks.get(str(tree.get("task"))) if family else None
    for key, value in (_COMMON | _BY_TASK.get(str(task), {})).items():
        tree = merge(nest(key, value), tree)
    return tree
