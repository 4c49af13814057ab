"""Decides whether a stored run can go on under the settings that are given now."""

from __future__ import annotations

import dataclasses
import fnmatch
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.families import CUSTOM
from tf_examples.config.recipe import Recipe
from tf_examples.config.stored import read_recipe_file, read_run_notes
from tf_examples.config.trees import Tree, differences, flatten
from tf_examples.config.validation import validate
from tf_examples.console import say
from tf_examples.engine.checkpoint.run_folder import DataRecord, RunFolder
from tf_examples.engine.checkpoint.user_code import changes_in_user_code
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.errors import UsageError, listing
from tf_examples.files import read_json

# What may differ when a run goes on, as patterns. Any other change would make its record false, and is refused.
# docs/training.md has the same list.
_MAY_CHANGE = (
    # Its length, and how it is computed.
    "epochs",
    "steps",
    "dtype",
    "loss_scale.*",
    "accumulation_steps",
    "length_buckets",
    "recompute",
    "sync_batch_norm",
    "shard_optimizer",
    "steps_per_execution",
    "max_skipped_*",
    "allow_non_finite_data",
    # Where its files are. The fingerprint of the training examples shows whether they are the same.
    "data.dir",
    "data.train",
    "data.eval",
    "data.labels",
    "data.label_kind",
    "data.image_dir",
    "data.eval_image_dir",
    "data.eval_mask_dir",
    "data.mask_dir",
    "data.dataset",
    "data.skip_bad",
    "model.weights",
    "task_class",
    # How it is evaluated, logged and saved.
    "eval_*",
    "best_*",
    "patience",
    "log_steps",
    "loggers",
    "logging.*",
    "checkpoint_*",
    "keep_checkpoints",
)
_LONGEST_VALUE_SHOWN = 70


@dataclass(frozen=True)
class EarlierRun:
    """What a run that has saved progress was made with.

    Attributes:
        recipe: Its recipe, as JSON values.
        notes: The `run` section of its `config.yaml`.
        data: Its `task.json`.
        user_code: The description of its user's own model, loss and task. Format 1 has none.
        result: Its `result.json`, if it has finished.
    """

    recipe: Tree
    notes: Tree
    data: DataRecord
    user_code: Tree
    result: Tree | None


def claim_and_read(folder: RunFolder, runtime: Runtime) -> EarlierRun | None:
    """Lock the folder on rank 0, and then `read` it."""
    runtime.from_chief(folder.claim)
    return read(folder, runtime)


def read(folder: RunFolder, runtime: Runtime) -> EarlierRun | None:
    """Tell every rank of the run in rank 0's folder, if that has a checkpoint."""

    def on_chief() -> Tree | None:
        earlier = _read_earlier_run(folder)
        return dataclasses.asdict(earlier) if earlier else None

    fields = runtime.from_chief(on_chief)
    if fields is None:
        return None
    return EarlierRun(**{**fields, "data": DataRecord(**fields["data"])})


def _read_earlier_run(folder: RunFolder) -> EarlierRun | None:
    if not folder.checkpoints.steps():
        if folder.weights.exists():
            raise UsageError(
                f"--model_dir: {folder.path} holds a trained model but no checkpoint to go on from; "
                f"choose another --model_dir, with --weights={folder.path} to start from that model"
            )
        return None
    return EarlierRun(
        # Validating fills in the fields that were added since the run was stored.
        recipe=validate(read_recipe_file(folder.config)).model_dump(mode="json"),
        notes=read_run_notes(folder.config),
        data=folder.read_data_record(),
        user_code=read_json(folder.user_code) if folder.user_code.exists() else {},
        result=read_json(folder.result) if folder.result.exists() else None,
    )


def check_resumable(earlier: EarlierRun, recipe: Recipe, data: DataRecord, path: Path) -> list[str]:
    """Refuse other data, or a setting that a run may not change. Return a line for each of the other changes."""
    allowed = []
    refused = []
    changes = differences(earlier.recipe, recipe.model_dump(mode="json"))
    if recipe.model.weights:
        # An earlier release recorded fewer of the arguments that a checkpoint decides.
        known = {*flatten(earlier.recipe), *recipe.user_keys}
        changes = {key: change for key, change in changes.items() if key in known or not key.startswith("model.")}
    # Another optimizer or schedule brings other fields with it, so its name comes first.
    for key in sorted(changes, key=lambda key: not key.endswith("name")):
        old, new = changes[key]
        line = f"{key}: {_contrast(old, new)}"
        if _may_change(key, recipe):
            allowed.append(line)
        else:
            refused.append(line)

    examples_changed = earlier.data.trained != data.trained
    if examples_changed and not refused:
        refused.append(f"the training examples, or their order: {earlier.data.trained} -> {data.trained}")
    # A run of format 1 lacks the keys that were added since.
    stored_keys = flatten(earlier.data.metadata)
    for key, (old, new) in differences(earlier.data.metadata, data.metadata).items():
        # Statistics such as a column's mean only follow from the examples, and would hide the cause.
        if key in stored_keys and not (examples_changed and isinstance(old, float)):
            refused.append(f"{key}: {_contrast(old, new)}")
    _refuse(refused, path)
    return allowed


def check_same_code(earlier: EarlierRun, user_code: Tree, path: Path) -> None:
    """Refuse a change to the user's own model, loss or task."""
    changes = changes_in_user_code(earlier.user_code, user_code)
    _refuse([f"{key}: {_contrast(old, new)}" for key, (old, new) in changes.items()], path)


def _refuse(changes: list[str], path: Path) -> None:
    if changes:
        message = (
            f"--model_dir: {path} holds a run that cannot go on with these changes:{listing(changes)}\n"
            f"Undo them, or choose another --model_dir (--weights={path} starts from its model)"
        )
        raise everywhere(UsageError(message))


def announce(step: int, total_steps: int, is_finished: bool, earlier: EarlierRun, changes: list[str]) -> None:
    """Say where the run goes on from, and what has changed. A run that is already past its end is refused."""
    earlier_total = earlier.notes.get("total_steps", total_steps)
    if step > total_steps:
        message = f"the run is already at step {step}, past the {total_steps} asked for; see --steps"
        raise everywhere(UsageError(message))
    if is_finished or step == total_steps:
        say(f"the run is already finished, at step {step}; raise --steps or --epochs to train on")
    elif total_steps > earlier_total:
        say(f"continuing from step {step} on a longer schedule: {total_steps} steps instead of {earlier_total}")
    else:
        say(f"resuming from step {step}")
    if changes:
        say(f"settings that changed:{listing(changes, 30)}")


def _may_change(key: str, recipe: Recipe) -> bool:
    if key == "model.name":
        return recipe.family == CUSTOM  # a user's function may be renamed, since what it builds is compared
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in (*_MAY_CHANGE, *recipe.evaluation_keys))


def _contrast(old: Any, new: Any) -> str:
    """Of two long lists, such as class names, show where they start to differ."""
    if not (isinstance(old, list) and isinstance(new, list)):
        return f"{_shortened(old)} -> {_shortened(new)}"
    same = 0
    while same < min(len(old), len(new)) and old[same] == new[same]:
        same += 1
    tails = f"{_shortened(old[same:])} -> {_shortened(new[same:])}"
    return f"{len(old)} -> {len(new)} entries; from entry {same} on, {tails}"


def _shortened(value: Any) -> str:
    text = str(value)
    return text if len(text) <= _LONGEST_VALUE_SHOWN else text[: _LONGEST_VALUE_SHOWN - 3] + "..."
