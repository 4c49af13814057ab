"""Decides whether a stored run can go on under the settings that are given now."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.families import CUSTOM
from tf_examples.config.recipe import Recipe
from tf_examples.config.stored import read_recipe_file, read_run_notes
from tf_examples.config.trees import Tree, differences
from tf_examples.config.validation import validate
from tf_examples.console import say
from tf_examples.engine.checkpoint.run_folder import DataRecord, RunFolder
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.errors import UsageError, listing
from tf_examples.files import read_json

# The examples of a step follow from the seed and the batch size, and the rest decide what a checkpoint holds.
_FIXED_KEYS = ("family", "task", "seed", "batch_size", "freeze")
_LONGEST_VALUE_SHOWN = 70


@dataclass(frozen=True)
class EarlierRun:
    """What a run that has saved progress was made with.

    Attributes:
        recipe: Its recipe, as JSON values.
        notes: The `run` section of its `config.yaml`.
        data: Its `task.json`.
        examples_per_second: Its speed, if it has finished.
    """

    recipe: Tree
    notes: Tree
    data: DataRecord
    examples_per_second: float | None


def claim_and_read(folder: RunFolder, runtime: Runtime) -> EarlierRun | None:
    """Lock the folder on rank 0, and tell every rank of the run in it, if that has a checkpoint."""

    def on_chief() -> Tree | None:
        folder.claim()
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
    result = read_json(folder.result) if folder.result.exists() else {}
    return EarlierRun(
        # Validating fills in the fields that were added since the run was stored.
        recipe=validate(read_recipe_file(folder.config)).model_dump(mode="json"),
        notes=read_run_notes(folder.config),
        data=folder.read_data_record(),
        examples_per_second=result.get("examples_per_second"),
    )


def check_resumable(earlier: EarlierRun, recipe: Recipe, data: DataRecord, path: Path) -> list[str]:
    """Refuse the changes that would make the checkpoint meaningless, and return a line for each of the others."""
    allowed = []
    refused = []
    for key, (old, new) in differences(earlier.recipe, recipe.model_dump(mode="json")).items():
        line = f"{key}: {_shortened(old)} -> {_shortened(new)}"
        if _voids_checkpoint(key, old, new, recipe):
            refused.append(line)
        else:
            allowed.append(line)
    # Format 1 stored no metadata for data from Python. The fingerprint below covers it.
    if earlier.data.metadata:
        for key, (old, new) in differences(earlier.data.metadata, data.metadata).items():
            refused.append(f"{key}: {_contrast(old, new)}")
    if not refused and earlier.data.train != data.train:
        refused.append(f"the training examples: {earlier.data.train} -> {data.train}")
    if refused:
        message = (
            f"--model_dir: {path} holds a run that cannot go on with these changes:{listing(refused)}\n"
            f"Undo them, or choose another --model_dir (--weights={path} starts from its model)"
        )
        raise everywhere(UsageError(message))
    return allowed


def announce(step: int, total_steps: int, earlier: EarlierRun, changes: list[str]) -> None:
    """Say where the run goes on from, and what has changed. A run that is already past its end is refused."""
    earlier_total = earlier.notes.get("total_steps", total_steps)
    if step > total_steps:
        message = f"the run is already at step {step}, past the {total_steps} asked for; see --steps"
        raise everywhere(UsageError(message))
    if step == total_steps:
        say(f"the run is already finished, at step {step}; raise --steps or --epochs to train on")
    elif total_steps > earlier_total:
        say(f"continuing from step {step} on a longer schedule: {total_steps} steps instead of {earlier_total}")
    else:
        say(f"resuming from step {step}")
    if changes:
        say(f"settings that changed:{listing(changes, 30)}")


def _voids_checkpoint(key: str, old: Any, new: Any, recipe: Recipe) -> bool:
    if key == "ema_decay":
        return not (old and new)  # the moving average is turned on or off
    if key == "model.name" and recipe.family == CUSTOM:
        return False  # a user's function may be renamed, and restoring still checks every shape
    if key.startswith("model."):
        return key != "model.weights" and "dropout" not in key
    return key in _FIXED_KEYS or key.endswith(("optimizer.name", "optimizer.class_name"))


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
