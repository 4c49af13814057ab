"""The `prepare` command: reads the data as `train` would, and shows what was understood."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from PIL import Image

from tf_examples.config.recipe import DataSection, Recipe
from tf_examples.config.settings import UserObjects
from tf_examples.console import say
from tf_examples.data.source import Source, Stream, digest
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.world import World
from tf_examples.engine.feed import training_feed
from tf_examples.engine.setup.data import LoadedData, load_data
from tf_examples.engine.setup.model import build_pipeline
from tf_examples.errors import UsageError
from tf_examples.files import locked
from tf_examples.tasks.definition import ClassCounts, Context
from tf_examples.tasks.shared.pictures import write_png

_PICTURE_FILE = "examples.png"
_DRAWN_EXAMPLES = 8
_LISTED_CLASSES = 30
_CPU = "/device:CPU:0"


def prepare(recipe: Recipe, user: UserObjects, cache_dir: Path, output: str | None) -> dict[str, Any]:
    """Check and index the data, print a summary, draw some examples, and return the command's object.

    Args:
        recipe: The resolved recipe.
        user: The user's own model and task, if any.
        cache_dir: Where indexes are kept, and by default the picture too.
        output: The picture's PNG file, or the folder for it.
    """
    picture_path = _picture_path(output, recipe, cache_dir)
    loaded = load_data(recipe, user, Context(cache_dir), needs_training_split=False)
    splits = _named_splits(loaded)
    class_counts = {name: loaded.definition.count_classes(loaded.data, split) for name, split in splits.items()}
    classes = next(iter(class_counts.values()))
    _say_summary(loaded, splits, class_counts)

    picture = _draw_examples(loaded, user)
    if picture:
        _write_picture(picture_path, picture, cache_dir)
        say(f"some examples, as the model will see them: {picture_path}")
    elif output:
        raise UsageError(f"--output: the examples of {recipe.task} are not pictures, so there is nothing to draw")

    description = {
        "splits": {name: len(split) for name, split in splits.items()},
        "classes": list(classes.names),
        "class_counts": {name: _by_class(counts) for name, counts in class_counts.items()},
        "class_counts_unit": classes.unit,
        "skipped": dict(loaded.data.skipped),
        "examples_in_both_splits": loaded.shared_examples,
        "train_examples": len(loaded.data.train or ()),
        "selection_examples": len(loaded.selection_split or ()),
        "eval_examples": len(loaded.eval_split),
        "picture": str(picture_path) if picture else None,
    }
    metadata = loaded.record.metadata
    return {**description, **{key: metadata[key] for key in metadata if key not in description}, "metadata": metadata}


def _named_splits(loaded: LoadedData) -> dict[str, Source | Stream]:
    """The splits as the data has them, or as the hold-out made them."""
    splits: dict[str, Source | Stream] = {}
    if loaded.whole_train is not None:
        splits["train"] = loaded.whole_train
    splits["test" if loaded.data.eval_is_test else "validation"] = loaded.eval_split
    return splits


def _by_class(counts: ClassCounts) -> dict[str, int]:
    return {name: int(count) for name, count in zip(counts.names, counts.counts, strict=False)}


def _say_summary(
    loaded: LoadedData, splits: Mapping[str, Source | Stream], class_counts: Mapping[str, ClassCounts]
) -> None:
    rows = [["", *splits], ["examples", *(f"{len(split):,}" for split in splits.values())]]
    classes = next(iter(class_counts.values()))
    if classes.names:
        rows.append([f"{classes.unit} of {len(classes.names):,} classes:"])
    counts_by_split = [_by_class(counts) for counts in class_counts.values()]
    for name in classes.names[:_LISTED_CLASSES]:
        rows.append([f"  {name}", *(f"{counts.get(name, 0):,}" for counts in counts_by_split)])
    if len(classes.names) > _LISTED_CLASSES:
        rows.append([f"  and {len(classes.names) - _LISTED_CLASSES:,} more"])
    width = max(len(label) for label, *_ in rows)
    for label, *cells in rows:
        say((label.ljust(width) + "".join(cell.rjust(16) for cell in cells)).rstrip())

    if loaded.shared_examples is not None:
        say(f"examples that are in both splits: {loaded.shared_examples:,}")
    if loaded.shared_examples and loaded.trained and loaded.trained.repeat_naturally:
        say("  they stay in both: so few different examples occur that new data would repeat them too")
    for reason, count in loaded.data.skipped.items():
        say(f"skipped: {count:,} {reason}")
    if not loaded.data.skipped:
        say("skipped: nothing")


def _draw_examples(loaded: LoadedData, user: UserObjects) -> Image.Image | None:
    """The first batch of a run with a small batch size, or None if the task's examples are not pictures."""
    draw_batch = loaded.definition.draw_batch
    if draw_batch is None:
        return None
    split = loaded.data.train or loaded.eval_split
    seed = loaded.recipe.seed
    with tf.device(_CPU):
        pipeline = build_pipeline(loaded, user.build_model)
        order = pipeline.order(split, min(_DRAWN_EXAMPLES, len(split)), seed)
        strategy = Strategy(World(), [_CPU])
        feed = training_feed(split, pipeline, strategy, order=order, first_step=0, micro_batches=1, seed=seed)
        (batch,) = next(iter(feed))
    return draw_batch(loaded.recipe, loaded.data, tf.nest.map_structure(lambda tensor: tensor.numpy(), batch))


def _picture_path(output: str | None, recipe: Recipe, cache_dir: Path) -> Path:
    path = cache_dir / f"examples-{digest(recipe.model_dump_json())}.png"
    if output:
        path = Path(output).expanduser().absolute()
    if path.suffix.lower() != ".png" or path.is_dir():
        path /= _PICTURE_FILE
    _refuse_data_folders(path, recipe.data, "--output" if output else "--cache_dir")
    return path


def _refuse_data_folders(path: Path, where: DataSection, flag: str) -> None:
    for location in (where.dir, where.train, where.eval):
        if location and path.resolve().is_relative_to(Path(location).resolve()):
            raise UsageError(f"{path.parent} is inside {location}, which is never written to; choose another {flag}")


def _write_picture(path: Path, picture: Image.Image, cache_dir: Path) -> None:
    try:
        with locked(cache_dir, "examples"):
            write_png(path, picture)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}; see --output") from error
