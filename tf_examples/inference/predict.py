"""The `predict` command: runs a trained model on the user's files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tf_examples.console import say
from tf_examples.data.splits import matching
from tf_examples.errors import UsageError
from tf_examples.inference.loading import LoadedPredictor


def find_inputs(patterns: Sequence[str], output: Path) -> list[Path]:
    """Return the files and folders that `--input` names.

    Predictions are named after their inputs. Beside them they could replace them, or be read the next time, so an
    `output` among the inputs is refused.
    """
    inputs: list[Path] = []
    for pattern in patterns:
        inputs += matching(str(Path(pattern).expanduser()))
    target = output.resolve()
    for path in inputs:
        if target.is_relative_to(path.resolve()) or (path.is_file() and target == path.parent.resolve()):
            raise UsageError(f"predictions would be written among the inputs ({path}); choose another --output")
    return inputs


def predict(loaded: LoadedPredictor, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
    """Write predictions into the folder `output`, and return the command's object."""
    with writing_into(output):
        written = loaded.predictor.predict_files(inputs, output)
    say(f"predictions are in {output}")
    return {**written, "output": str(output), "step": loaded.step}


@contextlib.contextmanager
def writing_into(folder: Path) -> Iterator[None]:
    """Create an output folder, and take it away again if nothing comes to be in it."""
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
