"""Decides whether a stored run can go on under the settings given now."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf_examples.config.families import CUSTOM
from tf_examples.config.recipe import Recipe
from tf_examples.config.resolve import validate
from tf_examples.config.stored import read_recipe_file, read_run_notes
from tf_examples.config.trees import Tree, differences
from tf_examples.console import say
from tf_examples.engine.run_folder import RunFolder
from tf_examples.engine.runtime import everywhere
from tf_examples.errors import UsageError, listing
from tf_examples.files import read_json


def read_earlier_run(folder: RunFolder) -> Tree | None:
    """What a run that has saved progress was made with."""
    if not folder.checkpoints.steps():
        if folder.weights.exists():
            raise UsageError(
                f"--model_dir: {folder.path} holds a trained model but no checkpoint to go on from; "
                f"choose another --model_dir, with --weights={folder.path} to start from that model"
            )
        return None
    return {
        # Validating fills in the fields that were added since the run was stored.
        "recipe": validate(read_recipe_file(folder.config)).model_dump(mode="json"),
        "run": read_run_notes(folder.config),
        "task": read_json(folder.facts),
        "examples_per_second": read_json(folder.result).get("examples_per_second") if folder.result.exists() else None,
    }


def check_resumable(earlier: Tree, recipe: Recipe, task: Mapping[str, Any], path: Path) -> list[str]:
    """Returns the changes that are allowed. Those that would make the checkpoint meaningless are refused."""
    changed = differences(earlier["recipe"], recipe.model_dump(mode="json"))
    lines = {key: f"{key}: {_short(old)} -> {_short(new)}" for key, (old, new) in changed.items()}
    refused = [lines[key] for key, values in changed.items() if _breaks_checkpoint(key, values, recipe)]
    facts = differences(earlier["task"]["facts"], task["facts"])
    refused += [f"{key}: {_contrast(old, new)}" for key, (old, new) in facts.items()]
    if not refused and earlier["task"]["data"]["train"] != task["data"]["train"]:
        refused.append(f"the training examples: {earlier['task']['data']['train']} -> {task['data']['train']}")
    if refused:
        raise everywhere(
            UsageError(
                f"--model_dir: {path} holds a run that cannot go on with these changes:{listing(refused)}\n"
                f"Undo them, or choose another --model_dir (--weights={path} starts from its model)"
            )
        )
    return list(lines.values())


def announce(step: int, total_steps: int, earlier: Tree, changes: list[str]) -> None:
    before = earlier["run"].get("total_steps", total_steps)
    if step > total_steps:
        raise everywhere(
            UsageError(f"the run is already at step {step}, past the {total_steps} asked for; see --steps")
        )
    if step == total_steps:
        say(f"the run is already finished, at step {step}; raise --steps or --epochs to train on")
    elif total_steps > before:
        say(f"continuing from step {step} on a longer schedule: {total_steps} steps instead of {before}")
    else:
        say(f"resuming from step {step}")
    if changes:
        say(f"settings that changed:{listing(changes, 30)}")


def _breaks_checkpoint(key: str, values: tuple[Any, Any], recipe: Recipe) -> bool:
    if key == "ema_decay":
        return not all(values)
    if key.startswith("model."):
        # A caller's own function may be renamed; restoring still checks every shape.
        return key != "model.weights" and "dropout" not in key and (key, recipe.family) != ("model.name", CUSTOM)
    # The examples of a step follow from the seed and the batch size.
    return key in ("family", "task", "seed", "batch_size", "freeze") or key.endswith("optimizer.name")


def _contrast(old: Any, new: Any) -> str:
    if isinstance(old, list) and isinstance(new, list):
        same = next(
            (i for i, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), min(len(old), len(new))
        )
        return f"{len(old)} -> {len(new)} entries; from entry {same} on, {_short(old[same:])} -> {_short(new[same:])}"
    return f"{_short(old)} -> {_short(new)}"


def _short(value: Any) -> str:
    text = str(value)
    return text if len(text) <= 70 else text[:67] + "..."
