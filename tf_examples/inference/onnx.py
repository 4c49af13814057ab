"""Writes a serving function as an ONNX file, through tf2onnx."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.console import held_back_stderr
from tf_examples.data.source import Arrays
from tf_examples.errors import RunError, UsageError, import_extra
from tf_examples.inference.description import ONNX_KEY
from tf_examples.private_apis import disable_onnx_optimizer
from tf_examples.tasks.predictor import Serving

OPSET = 18
_MAX_FILE_BYTES = 2**31
_BYTES_PER_WEIGHT = 4
_LONGEST_MESSAGE = 500


def write_onnx(
    model: keras.Model, serving: Serving, description: Mapping[str, Any], example: Sequence[tf.Tensor], path: Path
) -> Arrays:
    """Write the file, and return what ONNX Runtime gives for `example` from it."""
    converter = import_extra("tf2onnx.convert", "onnx")
    onnxruntime = import_extra("onnxruntime", "onnx")
    if _BYTES_PER_WEIGHT * model.count_params() >= _MAX_FILE_BYTES:
        raise UsageError(f"{model.name} is larger than the 2 GB that an ONNX file holds; use --format=saved_model")
    _adjust_converter()
    try:
        with held_back_stderr():
            function = tf.function(lambda *inputs: dict(serving.function(*inputs)), autograph=False)
            onnx_model, _ = converter.from_function(function, list(serving.signature), opset=OPSET)
            _rename_inputs(onnx_model.graph, serving.onnx_names)
            _describe(onnx_model, description)
            path.write_bytes(onnx_model.SerializeToString())

            session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
            feeds = {spec.name: value.numpy() for spec, value in zip(session.get_inputs(), example, strict=True)}
            output_names = [spec.name for spec in session.get_outputs()]
            return dict(zip(output_names, session.run(None, feeds), strict=True))
    except OSError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        reason = " ".join(str(error).split())[-_LONGEST_MESSAGE:]
        raise RunError(f"{model.name} does not convert to ONNX: {reason}") from error


def _rename_inputs(graph: Any, new_names: Mapping[str, str]) -> None:
    for spec in graph.input:
        spec.name = new_names.get(spec.name, spec.name)
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]


def _describe(onnx_model: Any, description: Mapping[str, Any]) -> None:
    """Store the description in the file, and give the outputs its order. The converter sorts them by name."""
    graph = onnx_model.graph
    graph.output.sort(key=lambda output: description["outputs"].index(output.name))
    # These are what viewers such as Netron show.
    for spec, described in zip(graph.input, description["inputs"], strict=True):
        spec.doc_string = described["meaning"]
    for spec in graph.output:
        spec.doc_string = description["output_details"][spec.name]["meaning"]
    onnx_model.metadata_props.add(key=ONNX_KEY, value=json.dumps(description))
    onnx_model.metadata_props.add(key="class_names", value=json.dumps(description["class_names"]))


@functools.cache
def _adjust_converter() -> None:
    # This pass makes a reshape copy sizes from its input, and a later pass then gives it another input.
    disable_onnx_optimizer("reshape_optimizer")

    # The exact GELU is written with erfc, which tf2onnx lacks. It is 1 - erf.
    @import_extra("tf2onnx.handler", "onnx").tf_op("Erfc")
    class Erfc:
        @classmethod
        def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
            one = graph.make_const(f"{node.name}_one", np.float32(1))
            erf = graph.make_node("Erf", node.input)
            node.type = "Sub"
            graph.replace_inputs(node, [one.output[0], erf.output[0]])
