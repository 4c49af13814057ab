"""Catches the graphs that one training step calls, whatever the engine's inside looks like."""

import contextlib
from typing import NamedTuple
from unittest import mock

import keras
import tensorflow as tf
from tensorflow.core.protobuf import rewriter_config_pb2
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.grappler import tf_optimizer

import tf_examples
from tf_examples.config.families import public_families


class Call(NamedTuple):
    function: ConcreteFunction
    arguments: list
    # A function holds its variables weakly, and the run that made them has ended.
    variables: tuple


class StepDone(BaseException):
    """Ends a run after its first step, without an evaluation or a checkpoint."""


class FirstStep(keras.callbacks.Callback):
    """Notes the calls between the two batch hooks, and answers each with zeros unless it `runs` them."""

    def __init__(self, runs):
        super().__init__()
        self._runs = runs
        self.calls = []
        self._is_inside = False

    def on_train_batch_begin(self, batch, logs=None):
        self._is_inside = not self.calls

    def on_train_batch_end(self, batch, logs=None):
        self._is_inside = False
        if not self._runs:
            raise StepDone

    @contextlib.contextmanager
    def listening(self):
        plain = ConcreteFunction._call_flat

        def call(function, arguments, captured_inputs):
            is_of_step = self._is_inside and tf.executing_eagerly()
            if is_of_step:
                self.calls.append(Call(function, list(arguments), function.variables))
            if self._runs or not is_of_step:
                return plain(function, arguments, captured_inputs)
            return tf.nest.map_structure(_zeros_for, function.structured_outputs, expand_composites=True)

        with mock.patch.object(ConcreteFunction, "_call_flat", call), contextlib.suppress(StepDone):
            yield


def _zeros_for(output):
    if not tf.is_tensor(output):
        return output
    return tf.zeros([1 if size is None else size for size in output.shape], output.dtype)


def calls_of(program, runs=False):
    """The calls of the first step of `program`, a function that trains with the callbacks that it is passed."""
    first_step = FirstStep(runs)
    with first_step.listening():
        program([first_step])
    assert first_step.calls
    return first_step.calls


def calls_of_family(family, task, **flags):
    flags = {"recipe": "tiny", "dataset": "synthetic", **flags}
    return calls_of(lambda callbacks: tf_examples.train(family, data=None, task=task, callbacks=callbacks, **flags))


def every_kind_of_step():
    """Each family with its first task, and with any other task whose code no earlier family has used."""
    seen, found = set(), []
    for family in public_families():
        for place, (task, module) in enumerate(family.tasks.items()):
            if task != "features" and (place == 0 or module not in seen):
                found.append((family.name, task))
                seen.add(module)
    return found


def lowered(call):
    """The HLO of a whole call. It raises TensorFlow's error for an op that XLA refuses."""
    function = call.function
    whole = tf.function(lambda *tensors: function._call_flat(list(tensors), function.captured_inputs), jit_compile=True)
    tf.random.set_seed(0)  # TensorFlow finds its default device by drawing a number, which determinism wants a seed for
    return whole.experimental_get_compiler_ir(*call.arguments)("hlo")


def flat_graph(function):
    """The function's `GraphDef` as a device gets it: with calls and branches inlined, and without what is unused."""
    graph = function.graph
    meta_graph = tf.compat.v1.train.export_meta_graph(graph_def=graph.as_graph_def(), graph=graph, collection_list=[])
    wanted = [tensor.op for tensor in graph.outputs] + list(graph.control_outputs)
    meta_graph.collection_def["train_op"].node_list.value.extend(op.name for op in wanted)
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(["pruning", "function", "constfold", "pruning"])
    options.min_graph_nodes = -1
    options.meta_optimizer_iterations = rewriter_config_pb2.RewriterConfig.ONE
    return tf_optimizer.OptimizeGraph(config, meta_graph)


def signatures(graph_defs):
    """Each op of some graphs, with the dtypes that choose its kernel: `("Cast", (("DstT", 1), ("SrcT", 4)))`."""
    nodes = [node for graph_def in graph_defs for node in graph_def.node]
    nodes += [node for graph_def in graph_defs for function in graph_def.library.function for node in function.node_def]
    return {
        (node.op, tuple(sorted((name, value.type) for name, value in node.attr.items() if value.type)))
        for node in nodes
    }
