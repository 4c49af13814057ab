"""Runs a model's `train_step` or `test_step` on a global batch, and keeps its traced graphs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.engine.fit.batches import Batch, Leaf, rows_of_replica, stacked
from tf_examples.engine.fit.build import Rehearsal, rehearse
from tf_examples.engine.fit.metrics import all_metrics, metric_variables
from tf_examples.engine.fit.overrides import replaceable
from tf_examples.engine.fit.ranks import Ranks
from tf_examples.engine.fit.replica import Replica
from tf_examples.engine.fit.shared_step import Logs, SharedStep, StepFunction
from tf_examples.engine.fit.sources import Source
from tf_examples.engine.fit.sums import find_sums
from tf_examples.engine.runtime import Runtime, everywhere
from tf_examples.engine.step.gradients import additive_weight_ids
from tf_examples.errors import UsageError
from tf_examples.kernels.overrides import only_weight_gradients, staying_in_process

Shapes = tuple[tuple[int | None, ...], ...]

# So many rows show whether a value is a sum or a mean.
_ROWS_TO_TRY = 8


class Step:
    """A model's step for one source of batches. Creating it builds whatever the step needs.

    Args:
        model: The compiled model.
        training: Whether this is `train_step`, and not `test_step`.
        source: Where the batches come from.
        example: One of them.
        runtime: The devices and the ranks.
        must_build: Whether the variables are needed before the first step even in one process, to be restored.

    Attributes:
        optimizers: Those that the step calls.
        jit: Whether XLA compiles the step. It is turned off for a step that has collectives inside.
        insists_on_jit: Whether that would go against the user's word, and so is an error.
    """

    def __init__(
        self,
        model: keras.Model,
        training: bool,
        source: Source,
        example: Batch,
        runtime: Runtime,
        must_build: bool = False,
    ) -> None:
        self.jit = False
        self.insists_on_jit = False
        self._lacked_collective = False
        self._model = model
        self.training = training
        self._layout = source.layout
        self._leaf_specs = source.specs
        self._runtime = runtime
        self._strategy = runtime.strategy
        self._name = "train_step" if training else "test_step"
        self._is_keras_own = _is_keras_own(model, self._name) and _is_keras_own(model, "compute_metrics")
        # The shapes that have been traced, where None stands for any size, and the graph to use for each batch's.
        self._traced: dict[Shapes, Callable[..., Logs]] = {}
        self._graphs: dict[Shapes, Callable[..., Logs]] = {}
        self._loops: dict[Shapes, Callable[..., Logs]] = {}

        call = model.train_step if training else model.test_step
        data = source.layout.pack(example.whole() if self._is_alone else example.share(0, self._strategy.replicas))
        ranks = Ranks(runtime)
        rehearsal = Rehearsal()
        # An eager rehearsal runs the user's Python code for real, which they may be stepping through.
        if must_build or not (self._is_alone and model.run_eagerly):
            rehearsal = ranks.together(lambda: rehearse(model, call, data, self._strategy))
        self.optimizers = rehearsal.optimizers
        sums: Any = {"losses": [], "weights": []}
        if not self._is_alone:
            if self._is_keras_own:
                _refuse_unreduced_loss(model)
            if rehearsal.may_have_sums(model):
                sums = ranks.meet(ranks.attempt(self._find_sums, call, example))[0]
        with self._strategy.scope():
            generator = private_apis.global_seed_generator()
        summed_losses = {(layer, number) for layer, number in sums["losses"]}
        summed_weights = {id(model.weights[position]) for position in sums["weights"]} | additive_weight_ids(model)
        self._function = StepFunction(model, self._call, self._is_keras_own, summed_losses, summed_weights, generator)

    def __call__(self, batch: Batch, number: int) -> Logs:
        """Take the step that has this `number` in its epoch, and return its logs."""
        shapes = batch.shapes()
        self._runtime.expect(f"{self._name} {number + 1}", slow=shapes not in self._graphs)
        graph = self._graph(shapes)
        if self._is_alone:
            return graph(*batch.whole())
        shares = [batch.share(replica, self._strategy.replicas) for replica in self._strategy.local_replicas]
        return graph(tf.constant(batch.rows), shares)

    @property
    def takes_several(self) -> bool:
        """Whether `take_several` can be used."""
        is_dense = all(isinstance(spec, tf.TensorSpec) for spec in self._leaf_specs)
        return self._is_alone and is_dense and not self._model.run_eagerly

    def take_several(self, batches: Sequence[Batch]) -> Logs:
        """Take a step on each batch in one call, and return the last logs. The batches have the same shapes."""
        shapes = batches[0].shapes()
        if shapes not in self._loops:
            signature = [
                tf.TensorSpec([None, *shape], spec.dtype) for shape, spec in zip(shapes, self._leaf_specs, strict=True)
            ]
            loop = tf.function(functools.partial(_step_by_step, self._graph(shapes)), autograph=False)
            self._loops[shapes] = loop.get_concrete_function(*signature)
        return self._loops[shapes](*stacked(batches))

    def _graph(self, shapes: Shapes) -> Callable[..., Logs]:
        if shapes not in self._graphs:
            self._graphs[shapes] = self._graph_for(shapes)
        return self._graphs[shapes]

    @property
    def _is_alone(self) -> bool:
        return self._strategy.replicas == 1

    @staying_in_process()
    def _call(self, data: Any) -> Logs:
        if not self.training:
            return self._model.test_step(data)
        with only_weight_gradients() if self._is_keras_own else contextlib.nullcontext():
            return self._model.train_step(data)

    def _alone(self, *leaves: Leaf) -> Logs:
        return self._call(self._layout.pack(leaves))

    def _shared(self, rows: tf.Tensor, shares: list[list[Leaf]]) -> Logs:
        graph = tf.compat.v1.get_default_graph()
        if not tf.executing_eagerly() and graph.seed is not None:
            graph.seed += self._strategy.world.rank  # or `tf.random` would draw the same noise on every rank
        metric_values = {
            id(variable): tf.convert_to_tensor(variable.value) for variable in metric_variables(self._model)
        }

        def on_replica(leaves: list[Leaf]) -> Logs:
            replica = Replica(self._strategy, rows)
            logs = SharedStep(self._function, replica, metric_values).run(self._layout.pack(leaves), self.jit)
            self._lacked_collective |= replica.lacked_collective
            return logs

        self._lacked_collective = False
        with replaceable(all_metrics(self._model)):
            try:
                return self._strategy.run(on_replica, shares)[0]
            except RuntimeError as error:
                if "merge_call" not in str(error):
                    raise
                raise UsageError(
                    f"under {self._strategy.name}, {self._name} cannot take a gradient or update inside `tf.cond` or "
                    "`tf.while_loop`; launch it as ranks, with the horovod strategy"
                ) from error

    def _graph_for(self, shapes: Shapes) -> Callable[..., Logs]:
        """As in Keras, the first shapes are traced as they are, and later ones with the sizes that vary left open."""
        if self._model.run_eagerly:
            return self._alone if self._is_alone else self._shared
        for traced, graph in self._traced.items():
            if _merged(traced, shapes) == traced:
                return graph
        general = functools.reduce(_merged, self._traced, shapes)
        self._traced[general] = self._trace(general)
        return self._traced[general]

    def _trace(self, shapes: Shapes) -> Callable[..., Logs]:
        if self._is_alone:
            function = tf.function(self._alone, autograph=False, jit_compile=self.jit)
            return function.get_concrete_function(*self._specs(shapes, replica=0))
        if self.jit and not self._is_keras_own:
            self.turn_off_jit(f"a {self._name} of your own")
        specs = [self._specs(shapes, replica) for replica in self._strategy.local_replicas]
        graph = tf.function(self._shared, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32), specs)
        if not self._lacked_collective:
            return graph
        self.turn_off_jit("a mask, or a loss or metric over the whole batch,")
        return self._trace(shapes)

    def turn_off_jit(self, cause: str) -> None:
        """Go on without XLA, which cannot compile the collectives that `cause` needs."""
        if self.jit and self.insists_on_jit:
            message = f"on several replicas {cause} needs collectives, which XLA cannot compile; turn jit off"
            raise everywhere(UsageError(message))
        self.jit = False

    def _specs(self, shapes: Shapes, replica: int) -> list[tf.TypeSpec]:
        specs = []
        for spec, shape in zip(self._leaf_specs, shapes, strict=True):
            own_shape = list(shape)
            if shape and shape[0] is not None:
                own_shape[0] = max(1, rows_of_replica(shape[0], replica, self._strategy.replicas))
            specs.append(_with_shape(spec, own_shape))
        return specs

    def _find_sums(self, call: Callable[[Any], Logs], example: Batch) -> dict[str, list[Any]] | None:
        if not self._strategy.is_chief:
            return None
        few_rows = example.share(0, max(1, example.rows // _ROWS_TO_TRY))
        return find_sums(self._model, call, self._layout.pack(few_rows))


def _step_by_step(graph: Callable[..., Logs], *stacks: tf.Tensor) -> Logs:
    def take_step(index: tf.Tensor) -> list[tf.Tensor]:
        graph(*[stack[index] for stack in stacks])
        return [index + 1]

    last = tf.shape(stacks[0])[0] - 1
    tf.while_loop(lambda index: index < last, take_step, [0], parallel_iterations=1)
    return graph(*[stack[last] for stack in stacks])


def _is_keras_own(model: keras.Model, method: str) -> bool:
    return method not in vars(model) and getattr(type(model), method) is getattr(keras.Model, method)


def _refuse_unreduced_loss(model: keras.Model) -> None:
    losses = [loss for loss in keras.tree.flatten(model.loss) if isinstance(loss, keras.Loss)]
    if _is_keras_own(model, "compute_loss") and any(loss.reduction in (None, "none") for loss in losses):
        raise everywhere(UsageError('the compiled loss has reduction=None; use "sum", which has the same gradient'))


def _merged(first: Shapes, second: Shapes) -> Shapes:
    pairs = zip(first, second, strict=True)
    return tuple(tuple(tf.TensorShape(one).most_specific_compatible_shape(other)) for one, other in pairs)


def _with_shape(spec: tf.TypeSpec, shape: list[int | None]) -> tf.TypeSpec:
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec([None, *shape[1:]], spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    if isinstance(spec, tf.SparseTensorSpec):
        return tf.SparseTensorSpec([None, *shape[1:]], spec.dtype)
    return tf.TensorSpec(shape, spec.dtype)
