"""The `export` command: writes a task's serving function as SavedModel or ONNX, or a language model for transformers.

No graph is kept unless it gives the model's own outputs. Fast paths are never swapped in here, so the files hold only
the standard operations of TensorFlow and ONNX.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.config.stored import CONFIG_FILE
from tf_examples.console import held_back_stderr, say
from tf_examples.data.source import Arrays
from tf_examples.engine.checkpoint.run_folder import METADATA_KEY
from tf_examples.errors import RunError, UsageError
from tf_examples.files import write_json
from tf_examples.inference.description import DESCRIPTION_FILE, SAVED_MODEL_EXTRAS, describe_function, write_page
from tf_examples.inference.loading import LoadedPredictor
from tf_examples.inference.onnx import write_onnx
from tf_examples.inference.predict import writing_into
from tf_examples.inference.transformers_folder import text_head, write_transformers_folder
from tf_examples.tasks.predictor import Serving

FORMAT_VERSION = 1
# The difference allowed, as a share of an output's largest value, or of 1 if that is more.
TOLERANCE = 1e-3
# Rounding can turn a near tie the other way, so this share of a whole-number output may differ.
_TIE_SHARE = 1e-3
# The format that holds weights and no graph, and the name of its folder.
_TRANSFORMERS = "transformers"
# A file that each kind of exported folder has.
_MARKER_FILES = {"saved_model": "saved_model.pb", _TRANSFORMERS: "model.safetensors"}


class _Format(NamedTuple):
    """`write(model, serving, description, example, path)` returns what the written file gives for `example`."""

    file_name: str
    write: Callable[[keras.Model, Serving, Mapping[str, Any], Sequence[tf.Tensor], Path], Arrays]


def export(loaded: LoadedPredictor, recipe: Recipe, formats: Sequence[str], output: Path) -> dict[str, Any]:
    """Write and check the model in each of `formats`, and return the command's object."""
    formats = _formats_to_write(formats, output, loaded)
    graph_formats = [name for name in formats if name != _TRANSFORMERS]
    head = text_head(loaded.predictor, recipe.family, recipe.task) if _TRANSFORMERS in formats else None
    model = loaded.predictor.model
    serving = loaded.predictor.serving()
    example = [tf.constant(value, spec.dtype) for value, spec in zip(serving.example, serving.signature, strict=True)]
    expected = {name: np.asarray(value) for name, value in serving.function(*example).items()}
    guide = loaded.predictor.guide()
    description = {
        "format_version": FORMAT_VERSION,
        "model": recipe.model.name,
        "task": recipe.task,
        **describe_function(serving, guide, expected),
        METADATA_KEY: loaded.metadata.to_json(),
    }

    written: dict[str, dict[str, Any]] = {}
    with writing_into(output), tempfile.TemporaryDirectory(prefix=".partial-", dir=output) as scratch:
        if head:
            say(f"writing {output / _TRANSFORMERS}")
            write_transformers_folder(model, recipe.family, head, Path(scratch, _TRANSFORMERS))
            written[_TRANSFORMERS] = {"path": str(output / _TRANSFORMERS)}
        for name in graph_formats:
            file_name, write = _FORMATS[name]
            say(f"writing {output / file_name}")
            found = write(model, serving, description, example, Path(scratch, file_name))
            difference = largest_difference(expected, found, file_name)
            written[name] = {"path": str(output / file_name), "largest_difference": difference}
        for entry in written.values():
            _move_into(output, Path(scratch, Path(entry["path"]).name))
        loaded.metadata.save_assets(output)  # such as the vocabulary, which cannot be inside the graph
        write_json(output / DESCRIPTION_FILE, description)
        if graph_formats:
            write_page(output, description, serving, guide, graph_formats)
    return {**written, "output": str(output), "step": loaded.step}


def _formats_to_write(asked: Sequence[str], output: Path, loaded: LoadedPredictor) -> list[str]:
    """A folder describes one model, so the formats that an earlier export left there are written again too."""
    present = [name for name, kind in _FORMATS.items() if (output / kind.file_name).exists()]
    if (output / _TRANSFORMERS / _MARKER_FILES[_TRANSFORMERS]).exists():
        present.append(_TRANSFORMERS)
    if (output / DESCRIPTION_FILE).is_file():
        return list(dict.fromkeys([*asked, *present]))
    if _TRANSFORMERS in asked and _TRANSFORMERS in present:
        raise UsageError(f"{output} is not an earlier export, and already has {_TRANSFORMERS}; choose another --output")
    with tempfile.TemporaryDirectory() as scratch:
        loaded.metadata.save_assets(Path(scratch))
        names = [_FORMATS["onnx"].file_name, *(path.name for path in Path(scratch).iterdir())]
    at_risk = [name for name in names if (output / name).exists()]
    is_run_folder = (output / CONFIG_FILE).is_file() and "onnx" not in present
    if at_risk and not is_run_folder:
        raise UsageError(f"{output} is not an earlier export, and already has {at_risk[0]}; choose another --output")
    return list(asked)


def largest_difference(expected: Arrays, found: Arrays, file_name: str) -> float:
    """Return the largest difference in a floating-point output. Raise RunError if any output is not the model's."""
    largest = 0.0
    for key, wanted in expected.items():
        problem = None
        if key not in found or found[key].shape != wanted.shape:
            problem = f"does not have the shape {wanted.shape}"
        elif wanted.dtype.kind == "f":
            difference = float(np.abs(found[key] - wanted).max(initial=0))
            largest = max(largest, difference)
            if not difference <= TOLERANCE * np.abs(wanted).max(initial=1):
                problem = f"differs by {difference:.3g}"
        else:
            wrong = int(np.sum(found[key] != wanted))
            if wrong > _TIE_SHARE * wanted.size:
                problem = f"differs in {wrong} of {wanted.size} values"
        if problem:
            raise RunError(f"{file_name} was not kept, because it fails its check against the model: `{key}` {problem}")
    return largest


def _move_into(folder: Path, checked: Path) -> None:
    """An earlier export's folder is moved into the scratch folder, which is deleted afterwards."""
    target = folder / checked.name
    if target.is_dir() and any(target.iterdir()):
        if not (target / _MARKER_FILES.get(checked.name, checked.name)).exists():
            raise UsageError(f"{target} exists and is not an earlier export; choose another --output")
        shutil.move(target, checked.with_name("replaced"))
    checked.replace(target)


def _write_saved_model(
    model: keras.Model, serving: Serving, description: Mapping[str, Any], example: Sequence[tf.Tensor], path: Path
) -> Arrays:
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda *inputs: dict(serving.function(*inputs)), list(serving.signature))
    with held_back_stderr():
        try:
            archive.write_out(str(path), verbose=False)
        except tf.errors.OpError as error:
            raise OSError(error.message.splitlines()[0]) from error
        (path / SAVED_MODEL_EXTRAS).mkdir()
        write_json(path / SAVED_MODEL_EXTRAS / DESCRIPTION_FILE, description)
        reloaded = tf.saved_model.load(str(path))
        return {name: value.numpy() for name, value in reloaded.serve(*example).items()}


_FORMATS = {"saved_model": _Format("saved_model", _write_saved_model), "onnx": _Format("model.onnx", write_onnx)}
