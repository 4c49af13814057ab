"""Writes a task's serving function as SavedModel or ONNX. Nothing is kept unless it gives the model's own outputs.

Fast paths are never swapped in here, so the files hold TensorFlow's and ONNX's standard operations only.
"""

from __future__ import annotations

import functools
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.console import held_back_stderr, say
from tf_examples.data.source import Arrays
from tf_examples.engine.assembly import Given
from tf_examples.engine.loading import load_without_data
from tf_examples.engine.predict import writing_into
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import RunError, UsageError, import_extra
from tf_examples.files import write_json
from tf_examples.tasks.base import Serving

DESCRIPTION_FILE = "export.json"
FORMAT_VERSION = 1
ONNX_OPSET = 18
# Of an output's largest value, or of 1 if that is more.
TOLERANCE = 1e-3
# Rounding can turn a near tie the other way, so this share of a whole-number output may differ.
_TIE_SHARE = 1e-3
_MAX_ONNX_BYTES = 2**31


def export(recipe: Recipe, given: Given, runtime: Runtime, formats: Sequence[str], output: Path) -> dict[str, Any]:
    loaded = load_without_data(recipe, given, runtime)
    task, model = loaded.opened.task, loaded.model
    serving = task.serving(model)
    example = [tf.constant(value, spec.dtype) for value, spec in zip(serving.example, serving.signature, strict=True)]
    expected = {name: np.asarray(value) for name, value in serving.function(*example).items()}
    written = {}
    with writing_into(output), tempfile.TemporaryDirectory(prefix=".partial-", dir=output) as scratch:
        for kind in formats:
            name, write = _FORMATS[kind]
            say(f"writing {output / name}")
            difference = largest_difference(expected, write(model, serving, example, Path(scratch, name)), name)
            written[kind] = {"path": str(output / name), "largest_difference": difference}
        for kind in formats:
            _move(Path(scratch, _FORMATS[kind][0]), output)
        # Such as the vocabulary, for what cannot be inside the graph.
        task.save_assets(output)
        description = {
            "format_version": FORMAT_VERSION,
            "model": recipe.model.name,
            "task": recipe.task,
            "inputs": [
                {"name": spec.name, "dtype": spec.dtype.name, "shape": spec.shape.as_list()}
                for spec in serving.signature
            ],
            "outputs": list(expected),
            "facts": task.facts,
        }
        write_json(output / DESCRIPTION_FILE, description)
    return {**written, "output": str(output), "step": loaded.step}


def largest_difference(expected: Arrays, found: Arrays, name: str) -> float:
    """Over the floating-point outputs. Raises RunError if any output is not the model's own."""
    largest = 0.0
    for key, wanted in expected.items():
        if key not in found or found[key].shape != wanted.shape:
            problem = f"does not have the shape {wanted.shape}"
        elif wanted.dtype.kind != "f":
            wrong = int(np.sum(found[key] != wanted))
            problem = f"differs in {wrong} of {wanted.size} values" if wrong > _TIE_SHARE * wanted.size else ""
        else:
            difference = float(np.abs(found[key] - wanted).max(initial=0))
            close = difference <= TOLERANCE * np.abs(wanted).max(initial=1)
            problem, largest = "" if close else f"differs by {difference:.3g}", max(largest, difference)
        if problem:
            raise RunError(f"{name} was not kept, because it fails its check against the model: `{key}` {problem}")
    return largest


def _move(made: Path, folder: Path) -> None:
    target = folder / made.name
    if target.is_dir() and any(target.iterdir()):
        if not (target / "saved_model.pb").exists():
            raise UsageError(f"{target} exists and is not an earlier export; choose another --output")
        shutil.move(target, made.with_name("replaced"))
    made.replace(target)


def _write_saved_model(model: keras.Model, serving: Serving, example: Sequence[tf.Tensor], path: Path) -> Arrays:
    """Like `_write_onnx`, returns what the written file gives for `example`."""
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", _plain(serving), list(serving.signature))
    with held_back_stderr():
        archive.write_out(str(path), verbose=False)
        reloaded = tf.saved_model.load(str(path))
        return {name: value.numpy() for name, value in reloaded.serve(*example).items()}


def _write_onnx(model: keras.Model, serving: Serving, example: Sequence[tf.Tensor], path: Path) -> Arrays:
    converter, onnxruntime = (import_extra(module, "onnx") for module in ("tf2onnx.convert", "onnxruntime"))
    if 4 * model.count_params() >= _MAX_ONNX_BYTES:
        raise UsageError(f"{model.name} is larger than the 2 GB that an ONNX file holds; use --format=saved_model")
    _teach_converter()
    try:
        with held_back_stderr():
            function = tf.function(_plain(serving), autograph=False)
            proto, _ = converter.from_function(function, list(serving.signature), opset=ONNX_OPSET)
            for spec in proto.graph.input:
                spec.name = serving.onnx_names.get(spec.name, spec.name)
            for node in proto.graph.node:
                node.input[:] = [serving.onnx_names.get(name, name) for name in node.input]
            path.write_bytes(proto.SerializeToString())
            session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
            feeds = {spec.name: value.numpy() for spec, value in zip(session.get_inputs(), example, strict=True)}
            return dict(zip((spec.name for spec in session.get_outputs()), session.run(None, feeds), strict=True))
    except Exception as error:  # onnxruntime's errors share no narrower class
        if isinstance(error, OSError):
            raise
        raise RunError(f"{model.name} does not convert to ONNX: {' '.join(str(error).split())[-500:]}") from error


@functools.cache
def _teach_converter() -> None:
    # This pass makes a reshape copy sizes from its input, and a later pass gives it another input.
    import_extra("tf2onnx.optimizer", "onnx")._get_optimizers().pop("reshape_optimizer", None)

    # The exact GELU is written with erfc, which tf2onnx lacks.
    @import_extra("tf2onnx.handler", "onnx").tf_op("Erfc")
    class Erfc:
        @classmethod
        def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
            one, erf = graph.make_const(f"{node.name}_one", np.float32(1)), graph.make_node("Erf", node.input)
            node.type = "Sub"
            graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _plain(serving: Serving) -> Callable[..., Mapping[str, tf.Tensor]]:
    return lambda *inputs: dict(serving.function(*inputs))


_FORMATS = {"saved_model": ("saved_model", _write_saved_model), "onnx": ("model.onnx", _write_onnx)}
