"""Combines gradients over the ranks, for `DistributedOptimizer` and `DistributedGradientTape`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import tensorflow as tf

from tf_examples.errors import UsageError
from tf_examples.horovod.arguments import (
    ADDITIVE_OPS,
    Average,
    Compression,
    Compressor,
    ReduceOp,
    global_process_set,
    require_all_ranks,
    require_op,
)
from tf_examples.horovod.collectives import grouped_allreduce, without_autograph
from tf_examples.horovod.job import current_job, size
from tf_examples.horovod.variables import Variable, identity_of
from tf_examples.precision import keep_float32

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | None
Groups = int | Sequence[Sequence[Variable]] | None


@dataclass
class GradientReducer:
    """The settings that the optimizer and the tape share. `DistributedOptimizer` describes them."""

    name: str
    device_dense: str
    device_sparse: str
    compression: Compressor
    sparse_as_dense: bool
    op: ReduceOp
    predivide_factor: float
    groups: Groups
    scale_local_gradients: bool
    local_variables: dict[int, Variable] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_op(self.op, ADDITIVE_OPS, "gradients")
        if self.predivide_factor <= 0:
            raise UsageError(f"gradient_predivide_factor must be positive, not {self.predivide_factor}")
        if self.predivide_factor != 1 and self.op is not Average:
            raise UsageError("gradient_predivide_factor needs op=hvd.Average")
        if isinstance(self.groups, int) and self.groups < 1:
            raise UsageError(f"groups must be a positive number or lists of variables, not {self.groups}")

    def keep_local(self, variable: Variable) -> None:
        """Leave this variable's gradient out of the reduction, because each rank trains its own."""
        self.local_variables[identity_of(variable)] = variable

    @keep_float32()
    def reduce(self, gradients: Sequence[Gradient], variables: Sequence[Variable]) -> list[Gradient]:
        """Return the gradients of `variables`, combined over the ranks."""
        results = list(gradients)
        shared: list[int] = []
        for position, (gradient, variable) in enumerate(zip(gradients, variables, strict=True)):
            if gradient is None:
                continue
            if self.sparse_as_dense:
                results[position] = tf.convert_to_tensor(gradient)
            if identity_of(variable) not in self.local_variables:
                shared.append(position)
            elif self.scale_local_gradients:
                results[position] = tf.math.scalar_mul(1 / size(), results[position])

        for group in self._grouped(shared, variables):
            reduced = grouped_allreduce(
                [results[position] for position in group],
                device_dense=self.device_dense,
                device_sparse=self.device_sparse,
                compression=self.compression,
                op=self.op,
                prescale_factor=1 / self.predivide_factor,
                postscale_factor=self.predivide_factor,
                name=self.name,
            )
            for position, gradient in zip(group, reduced, strict=True):
                results[position] = gradient
        return results

    def _grouped(self, positions: list[int], variables: Sequence[Variable]) -> list[list[int]]:
        """Return the positions of the gradients that travel together."""
        if self.groups is None:
            # In a graph, a gradient that travels alone can leave as soon as it is computed.
            leave_early = current_job().transport.overlaps and not tf.executing_eagerly()
            return [[position] for position in positions] if leave_early else [positions]
        if isinstance(self.groups, int):
            bounds = [len(positions) * number // self.groups for number in range(self.groups + 1)]
            return [positions[start:stop] for start, stop in itertools.pairwise(bounds)]

        groups = []
        remaining = positions
        for members in self.groups:
            identities = {identity_of(member) for member in members}
            group = [position for position in remaining if identity_of(variables[position]) in identities]
            groups.append(group)
            remaining = [position for position in remaining if position not in group]
        return groups + [[position] for position in remaining]


def chosen_groups(groups: Groups, num_groups: int) -> Groups:
    """Return the one of Horovod's two arguments for groups that was given."""
    if groups is not None and num_groups:
        raise UsageError("pass `groups` or `num_groups`, not both")
    return num_groups or groups


class DistributedGradientTape:
    """Wraps a `tf.GradientTape`, so that `gradient` returns gradients that are combined over all ranks.

    The tape may be wrapped before or after it records. Its other methods, such as `watch` and `jacobian`, stay local.
    The arguments after `gradtape` are those of `DistributedOptimizer`.

    Example:
        with tf.GradientTape() as tape:
            loss = loss_function(labels, model(images, training=True))
        gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    """

    def __init__(
        self,
        gradtape: tf.GradientTape,
        device_dense: str = "",
        device_sparse: str = "",
        compression: Compressor = Compression.none,
        sparse_as_dense: bool = False,
        op: ReduceOp = Average,
        gradient_predivide_factor: float = 1.0,
        num_groups: int = 0,
        groups: Groups = None,
        process_set: object = global_process_set,
        scale_local_gradients: bool = True,
    ) -> None:
        require_all_ranks(process_set)
        self._tape = gradtape
        self._reducer = GradientReducer(
            name="tape",
            device_dense=device_dense,
            device_sparse=device_sparse,
            compression=compression,
            sparse_as_dense=sparse_as_dense,
            op=op,
            predivide_factor=gradient_predivide_factor,
            groups=chosen_groups(groups, num_groups),
            scale_local_gradients=scale_local_gradients,
        )

    @without_autograph
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
        *,
        unconnected_gradients: tf.UnconnectedGradients | str = tf.UnconnectedGradients.NONE,
    ) -> Any:
        """Return what `tf.GradientTape.gradient` does, combined over the ranks, in the structure of `sources`.

        The operations' names never contain those of variables, so both values of `use_generic_names` give the same.
        """
        own = self._tape.gradient(target, sources, output_gradients, unconnected_gradients)
        reduced = self._reducer.reduce(tf.nest.flatten(own), tf.nest.flatten(sources))
        return tf.nest.pack_sequence_as(own, reduced)

    def register_local_source(self, source: Variable) -> None:
        """Leave the gradient of `source` out of the reduction."""
        self._reducer.keep_local(source)

    def __enter__(self) -> DistributedGradientTape:
        self._tape.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._tape.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tape, name)
