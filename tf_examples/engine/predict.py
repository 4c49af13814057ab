"""Runs a trained model on the user's files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.data.splits import matching
from tf_examples.engine.assembly import Given, use_fast_paths
from tf_examples.engine.loading import load_without_data
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import UsageError


def predict(recipe: Recipe, given: Given, runtime: Runtime, patterns: Sequence[str], output: Path) -> dict[str, Any]:
    inputs = [path for pattern in patterns for path in matching(str(Path(pattern).expanduser()))]
    _check_inputs_are_left_alone(inputs, output)
    loaded = load_without_data(recipe, given, runtime)
    use_fast_paths(loaded.model, runtime)
    with writing_into(output):
        written = loaded.opened.task.predict(loaded.model, inputs, output)
    say(f"predictions are in {output}")
    return {**written, "output": str(output), "step": loaded.step}


def _check_inputs_are_left_alone(inputs: Sequence[Path], output: Path) -> None:
    """Predictions are named after their inputs, so beside them they could replace them, or be read the next time."""
    target = output.resolve()
    for path in inputs:
        if target.is_relative_to(path.resolve()) or (target == path.parent.resolve() and path.is_file()):
            raise UsageError(f"predictions would be written among the inputs ({path}); choose another --output")


@contextlib.contextmanager
def writing_into(folder: Path) -> Iterator[None]:
    """Create the folder, and take it away again if nothing comes to be in it."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error}; choose another --output") from error
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()
