"""Traces steps as `--device=hpu --dtype=bf16` does, with the CPU in the card's place, and reads their graphs.

    gaudi_steps.py HABANA_LIBRARY FILE [FAMILY:TASK ...]

It writes a JSON report on each of those families' steps. With none, it must run under mpirun, and then trains one small
model through `train`, `fit` and `tf_examples.horovod`, with a Horovod that calls itself Habana's.
"""

import json
import re
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from step_graphs import calls_of, calls_of_family, flat_graph, signatures

import tf_examples
from tf_examples.distributed.devices import hpu
from tf_examples.distributed.world import discover

FLAGS = {"device": "hpu", "dtype": "bf16"}
LAYER_SCOPE = "INSIDE_A_LAYER"
WRITES = re.compile("Assign.*VariableOp|ResourceScatter|ResourceApply")
ELEMENTWISE = {"AddV2", "Cast", "Identity", "Merge", "Mul", "MulNoNan", "Neg", "RealDiv", "Sub", "Switch"}
REDUCTIONS = {"Mean", "Sum"}


def full_recipe(library):
    """The lists of `TF_BF16_CONVERSION=full`. The library holds them as JSON, after the shorter ones of `basic`."""
    contents = Path(library).read_bytes()
    start = contents.rindex(b"{", 0, contents.rindex(b'"allowlist": ['))
    return json.JSONDecoder().raw_decode(contents[start : contents.index(b"\0", start)].decode())[0]


def rounded_ops(graph_def, recipe):
    """The ops that Habana's pass would always convert, between the model and what a step sums, sends or stores."""
    nodes = {node.name: node for node in graph_def.node}
    kept = re.compile(recipe["non_convertible_exceptions"][0][0])
    has_gradients = any("gradient_tape" in name for name in nodes)
    # A graph without gradients may carry pictures or a message, which are no concern here.
    ends = [node for node in nodes.values() if WRITES.match(node.op) or (has_gradients and _leaves_graph(node))]
    rounded = {node.name for node in ends if node.op.startswith("Horovod") and not kept.match(node.name)}

    # A moving statistic is written inside its layer, so the walk enters a layer while it has met only elementwise ops.
    waiting = [(node.name, True) for node in ends]
    seen = set()
    while waiting:
        name, is_elementwise = place = waiting.pop()
        node = nodes[name]
        is_models = LAYER_SCOPE in name and not (is_elementwise and (node.op in ELEMENTWISE or WRITES.match(node.op)))
        is_sum_of_losses = node.op in REDUCTIONS and not kept.match(name)
        if place in seen or "gradient_tape" in name or is_models or is_sum_of_losses:
            continue
        seen.add(place)
        is_float32 = any(value.type == tf.float32.as_datatype_enum for value in node.attr.values())
        if node.op in recipe["allowlist"] and is_float32 and not kept.match(name):
            rounded.add(name)
        sources = [source.partition(":")[0] for source in node.input if not source.startswith("^")]
        waiting += [(source, is_elementwise and node.op not in REDUCTIONS) for source in sources]
    return rounded


def _leaves_graph(node):
    return node.op.startswith("Horovod") or re.fullmatch(r"Identity(_\d+)?", node.name)


def report_on(calls, recipe):
    graph_defs = [flat_graph(call.function) for call in calls]
    # With no op exempt, the same walk shows that it reaches the arithmetic at all.
    without_exceptions = {**recipe, "non_convertible_exceptions": [["(?!)", ""]]}
    return {
        "ops": sorted(signatures(graph_defs)),
        "rounded": sorted(name for graph_def in graph_defs for name in rounded_ops(graph_def, recipe)),
        "protected": sum(len(rounded_ops(graph_def, without_exceptions)) for graph_def in graph_defs),
    }


def stand_in_for_a_gaudi():
    """The engine takes a device for a card unless its name has "CPU", and TensorFlow also knows it in lower case."""
    mock.patch.object(hpu, "count_cards", return_value=8).start()
    mock.patch.object(hpu, "import_habana").start()
    mock.patch.object(hpu, "reserve", return_value=[0]).start()
    mock.patch.multiple(hpu.Hpu, problem=lambda _: None, claim=lambda *_: ["/cpu:0"]).start()
    keras.Layer.__call__ = _inside_layer_scope(keras.Layer.__call__)


def _inside_layer_scope(plain):
    def call(*arguments, **keywords):
        with tf.name_scope(LAYER_SCOPE):
            return plain(*arguments, **keywords)

    return tf.autograph.experimental.do_not_convert(call)


def small_model():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(9, 2), keras.layers.BatchNormalization(), keras.layers.Flatten()]
    return keras.Sequential([keras.Input([2, 2], dtype="int32"), *layers, keras.layers.Dense(1)])


def programs():
    """Each trains with the callbacks that it is passed, and returns the model."""
    import tf_examples.horovod as hvd

    generator = np.random.default_rng(0)
    x, y = generator.integers(0, 9, (64, 2, 2), np.int32), generator.normal(size=(64, 1)).astype(np.float32)

    def compiled(wrap):
        model = small_model()
        model.compile(wrap(keras.optimizers.AdamW(use_ema=True, global_clipnorm=1.0)), "mse", metrics=["mae"])
        return model

    def train(callbacks):
        settings = {"optimizer.name": "adamw", "optimizer.clip_norm": 1.0, "ema_decay": 0.999}
        flags = {"steps": 2, "batch_size": 32, "sync_batch_norm": False, "set": settings, **FLAGS}
        data = {"data": (x, y), "eval_data": (x, y)}
        return tf_examples.train(small_model, loss="mse", callbacks=callbacks, **data, **flags).model

    def fit(callbacks):
        tf_examples.init(**FLAGS)
        model = compiled(lambda optimizer: optimizer)
        tf_examples.fit(model, x, y, batch_size=32, shuffle=False, callbacks=callbacks, verbose=0)
        return model

    def horovod(callbacks):
        hvd.init()
        model = compiled(lambda optimizer: hvd.DistributedOptimizer(optimizer, gradient_predivide_factor=2, groups=1))
        own = slice(hvd.rank(), None, hvd.size())
        model.fit(x[own], y[own], batch_size=16, shuffle=False, callbacks=callbacks, verbose=0)
        return model

    return {"train": train, "fit": fit, "horovod": horovod}


def report_on_program(program, recipe):
    import horovod.tensorflow

    horovod.tensorflow.hccl_built = lambda: 1
    trained = []
    calls = calls_of(lambda callbacks: trained.append(program(callbacks)), runs=True)
    weights = np.concatenate([weight.numpy().ravel() for weight in trained[0].trainable_weights])
    every_ranks = horovod.tensorflow.allgather(weights[None]).numpy()
    return {**report_on(calls, recipe), "spread": float(np.ptp(every_ranks, axis=0).max())}


if __name__ == "__main__":
    library, file, *cases = sys.argv[1:]
    recipe = full_recipe(library)
    stand_in_for_a_gaudi()
    if cases:
        reports = {case: report_on(calls_of_family(*case.split(":"), **FLAGS), recipe) for case in cases}
    else:
        reports = {name: report_on_program(program, recipe) for name, program in programs().items()}
    if discover().rank == 0:
        Path(file).write_text(json.dumps(reports))
