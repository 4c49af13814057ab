"""The collectives on tensors. Every rank must call the same ones, eagerly or inside a `tf.function`.

`horovod.tensorflow` calls their first argument `tensor`, and `horovod.tensorflow.keras` calls it `value`. Both work.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_examples.errors import UsageError
from tf_examples.horovod import differentiable
from tf_examples.horovod.arguments import (
    ADDITIVE_OPS,
    Average,
    Compression,
    Compressor,
    Max,
    Min,
    Product,
    ReduceOp,
    Sum,
    global_process_set,
    require_all_ranks,
    require_op,
)
from tf_examples.horovod.job import current_job, size
from tf_examples.horovod.transports import Tag
from tf_examples.precision import keep_float32

# No Python statement here depends on a tensor's value, so AutoGraph has nothing to rewrite.
without_autograph = tf.autograph.experimental.do_not_convert

_OTHER_REDUCTIONS = {Min: tf.reduce_min, Max: tf.reduce_max, Product: tf.reduce_prod}


@without_autograph
def allreduce(
    tensor: Any = None,
    average: bool | str | None = None,
    *,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
    process_set: object = global_process_set,
    ignore_name_scope: bool = False,
    value: Any = None,
) -> tf.Tensor | tf.IndexedSlices:
    """Combine a tensor over all ranks, by default into its average.

    Args:
        tensor: A tensor, variable, array or number with one shape on all ranks, or `tf.IndexedSlices`.
        average: The older way to choose between `Average` and `Sum`. Text in this place is the `name`.
        device_dense: The device on which a dense tensor is reduced.
        device_sparse: The device on which `tf.IndexedSlices` are gathered.
        compression: How a dense tensor is made smaller for its trip.
        op: `Average`, `Sum`, `Min`, `Max` or `Product`.
        prescale_factor: What each rank's tensor is multiplied by.
        postscale_factor: What the result is multiplied by.
        name: The name of the operation in a graph.
        process_set: Must be `global_process_set`.
        ignore_name_scope: Whether Horovod matches the operation by its name alone, in whichever function it is.
        value: Another name for `tensor`.

    Returns:
        The result on every rank, with the shape and dtype of `tensor`.

    Example:
        mean_loss = hvd.allreduce(loss)
    """
    if isinstance(average, str):
        name = average
        average = None
    (result,) = grouped_allreduce(
        [_either(tensor, value)],
        average,
        device_dense=device_dense,
        device_sparse=device_sparse,
        compression=compression,
        op=op,
        prescale_factor=prescale_factor,
        postscale_factor=postscale_factor,
        name=name,
        process_set=process_set,
        ignore_name_scope=ignore_name_scope,
    )
    return result


@without_autograph
def grouped_allreduce(
    tensors: Sequence[Any],
    average: bool | None = None,
    *,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compressor = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
    process_set: object = global_process_set,
    ignore_name_scope: bool = False,
) -> list[tf.Tensor | tf.IndexedSlices]:
    """Like `allreduce`, for a list of tensors that travel together."""
    require_all_ranks(process_set)
    op = _chosen_op(op, average)
    tag = Tag(name, ignore_name_scope)
    results = {}
    dense = {}
    for position, tensor in enumerate(tensors):
        if isinstance(tensor, tf.IndexedSlices):
            with tf.device(device_sparse):
                results[position] = _reduce_slices(tensor, op, prescale_factor * postscale_factor, tag)
        else:
            dense[position] = _scaled(tf.convert_to_tensor(tensor), prescale_factor)
    with tf.device(device_dense):
        reduced = _reduce_dense(list(dense.values()), op, compression, tag)
    for position, tensor in zip(dense, reduced, strict=True):
        results[position] = _scaled(tensor, postscale_factor)
    return [results[position] for position in range(len(tensors))]


@without_autograph
def allgather(
    tensor: Any = None,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: object = global_process_set,
    *,
    value: Any = None,
) -> tf.Tensor:
    """Join the ranks' `[rows, ...]` tensors in rank order. The rows may differ, and a scalar is one row.

    Example:
        all_predictions = hvd.allgather(model(own_images))
    """
    require_all_ranks(process_set)
    rows = tf.convert_to_tensor(_either(tensor, value))
    if rows.shape.rank == 0:
        rows = rows[None]
    return differentiable.gather(rows, Tag(name, ignore_name_scope))


def grouped_allgather(
    tensors: Sequence[Any],
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: object = global_process_set,
) -> list[tf.Tensor]:
    """Like `allgather`, for each tensor of a list."""
    return [allgather(tensor, name, ignore_name_scope, process_set) for tensor in tensors]


@without_autograph
def broadcast(
    tensor: Any = None,
    root_rank: int = 0,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: object = global_process_set,
    *,
    value: Any = None,
) -> tf.Tensor:
    """Return the tensor of `root_rank` on every rank. All ranks pass the same shape and dtype.

    Example:
        first_epoch = int(hvd.broadcast(first_epoch, root_rank=0))
    """
    require_all_ranks(process_set)
    require_rank(root_rank)
    own = tf.convert_to_tensor(_either(tensor, value))
    return differentiable.broadcast(own, root_rank, Tag(name, ignore_name_scope))


@without_autograph
def alltoall(
    tensor: Any,
    splits: Any = None,
    name: str | None = None,
    ignore_name_scope: bool = False,
    process_set: object = global_process_set,
) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
    """Cut a `[rows, ...]` tensor into one run of rows for each rank, and join the runs that the ranks send here.

    `splits` gives the rows of each run, and the result is then a pair: the rows, and how many came from each rank.
    Without it the runs are equal, and the result is only the rows.

    Example:
        tokens, counts = hvd.alltoall(tokens_sorted_by_expert, splits=tokens_for_each_rank)
    """
    require_all_ranks(process_set)
    rows = tf.convert_to_tensor(tensor)
    row_count = tf.shape(rows)[0]
    equal_runs = tf.fill([size()], row_count // size())
    runs = equal_runs if splits is None else tf.cast(splits, tf.int32)
    tf.debugging.assert_equal(tf.size(runs), size(), "alltoall needs `splits` to have one number for each rank")
    tf.debugging.assert_equal(tf.reduce_sum(runs), row_count, "alltoall needs `splits` that add up to the rows")
    received, received_splits = differentiable.alltoall(rows, runs, Tag(name, ignore_name_scope))
    return received if splits is None else (received, received_splits)


@without_autograph
def reducescatter(
    tensor: Any = None,
    *,
    device_dense: str = "",
    compression: Compressor = Compression.none,
    op: ReduceOp = Average,
    name: str | None = None,
    process_set: object = global_process_set,
    ignore_name_scope: bool = False,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    value: Any = None,
) -> tf.Tensor:
    """Average or sum a `[rows, ...]` tensor over the ranks, and return this rank's share of the rows.

    The first ranks get the rows that are left over. The arguments are those of `allreduce`.

    Example:
        own_share = hvd.reducescatter(gradient, op=hvd.Sum)
    """
    require_all_ranks(process_set)
    require_op(op, ADDITIVE_OPS, "reducescatter")
    rows = _scaled(tf.convert_to_tensor(_either(tensor, value)), prescale_factor)
    with tf.device(device_dense):
        compressed, context = compression.compress(rows)
        share = differentiable.scatter_sum(compressed, Tag(name, ignore_name_scope))
        total = compression.decompress(share, context)
    result = _average(total) if op is Average else total
    return _scaled(result, postscale_factor)


def grouped_reducescatter(
    tensors: Sequence[Any],
    *,
    device_dense: str = "",
    compression: Compressor = Compression.none,
    op: ReduceOp = Average,
    process_set: object = global_process_set,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> list[tf.Tensor]:
    """Like `reducescatter`, for each tensor of a list."""
    return [
        reducescatter(
            tensor,
            device_dense=device_dense,
            compression=compression,
            op=op,
            process_set=process_set,
            prescale_factor=prescale_factor,
            postscale_factor=postscale_factor,
        )
        for tensor in tensors
    ]


@without_autograph
def barrier(process_set: object = global_process_set) -> None:
    """Wait until every rank has called this."""
    require_all_ranks(process_set)
    # A graph keeps its stateful operations, and their order. The clock and the check are two, with the sum in between.
    now = tf.cast(tf.timestamp(), tf.float32)
    (total,) = differentiable.all_sum([now], Tag("barrier"))
    tf.debugging.check_numerics(total, "barrier")


def join() -> tf.Tensor:
    """Say that this rank has run out of data. Until all ranks have, it adds zeros to their sums.

    Returns:
        The last rank to call this. Only that rank has taken every step, so broadcast its variables afterwards.

    Example:
        hvd.broadcast_variables(model.variables, root_rank=int(hvd.join()))
    """
    return current_job().transport.join()


def require_rank(root_rank: int) -> None:
    """Refuse a `root_rank` that is not in the job."""
    if not 0 <= root_rank < size():
        raise UsageError(f"root_rank={root_rank}, but the job's ranks are 0 to {size() - 1}")


def _either(tensor: Any, value: Any) -> Any:
    if (tensor is None) == (value is None):
        raise UsageError("a collective needs one tensor, as `tensor` or as `value`")
    return value if tensor is None else tensor


def _chosen_op(op: ReduceOp | None, average: bool | None) -> ReduceOp:
    if op is None:
        return Average if average is None or average else Sum
    if average is not None:
        raise UsageError("pass `op` or `average`, not both")
    require_op(op, (*ADDITIVE_OPS, *_OTHER_REDUCTIONS), "allreduce")
    return op


def _reduce_dense(tensors: list[tf.Tensor], op: ReduceOp, compression: Compressor, tag: Tag) -> list[tf.Tensor]:
    compressed = [compression.compress(tensor) for tensor in tensors]
    outgoing = [tensor for tensor, _ in compressed]
    if op in ADDITIVE_OPS:
        incoming = differentiable.all_sum(outgoing, tag)
    else:
        incoming = [_OTHER_REDUCTIONS[op](differentiable.stack(tensor, tag), axis=0) for tensor in outgoing]
    results = []
    for tensor, (_, context) in zip(incoming, compressed, strict=True):
        restored = compression.decompress(tensor, context)
        results.append(_average(restored) if op is Average else restored)
    return results


def _reduce_slices(slices: tf.IndexedSlices, op: ReduceOp, factor: float, tag: Tag) -> tf.IndexedSlices:
    """Slices with one index add up, so all ranks' slices together are their sum."""
    require_op(op, ADDITIVE_OPS, "tf.IndexedSlices")
    values = differentiable.gather(slices.values, tag.extended("values"))
    indices = differentiable.gather(slices.indices, tag.extended("indices"))
    if op is Average:
        values = _average(values)
    return tf.IndexedSlices(_scaled(values, factor), indices, slices.dense_shape)


@keep_float32()
def _average(total: tf.Tensor) -> tf.Tensor:
    if total.dtype.is_integer:
        return tf.truncatediv(total, tf.cast(size(), total.dtype))
    return total / size()


@keep_float32()
def _scaled(tensor: tf.Tensor, factor: float) -> tf.Tensor:
    if factor == 1:
        return tensor
    if tensor.dtype.is_integer:
        return tf.cast(tf.cast(tensor, tf.float64) * factor, tensor.dtype)
    return tensor * factor
