"""Finds the classes of a table of texts, and tokenizes its rows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data import hugging_face
from tf_examples.data.source import Source, Stream
from tf_examples.data.text.labelled import (
    WITHOUT_LABEL,
    count_if_unlabelled,
    declared_classes,
    guessed_text_column,
    has_column,
    is_text_table,
)
from tf_examples.data.text.rows import IDENTITY, NOTE, Row, Skipped, in_blocks, stored_rows, text_identity
from tf_examples.data.text.table_readers import UNLABELLED
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import ClassCounts, Context
from tf_examples.tasks.shared.text.data import SplitFiles, TextCache, TextMetadata, find_files, skipped_in
from tf_examples.tasks.shared.text.encoder import EncoderData, encoder_row
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer
from tf_examples.tasks.text_classification.config import LabelledTextData, TextClassificationRecipe
from tf_examples.tasks.text_classification.labels import Classes, checkpoint_classes, find_classes, read_examples

# The key of a row's class index or score. With several labels it is a list, of 1 + the index of each and then a 0.
LABEL = "y"
# The key that says whether a row's text was cut.
IS_CUT = f"{NOTE}is_cut"


@dataclass(frozen=True)
class ClassificationMetadata(TextMetadata):
    """The tokenizer, the classes, and the text's column if it was guessed from the training file."""

    classes: Classes
    text_column: str | None = None

    def settings_for(self, paths: Sequence[Path], settings: LabelledTextData) -> LabelledTextData:
        """Return the settings to read files with. Those that have the training file's text column use that one."""
        if settings.text or not self.text_column or not all(has_column(path, self.text_column) for path in paths):
            return settings
        return settings.model_copy(update={"text": [self.text_column]})

    @property
    def class_names(self) -> list[str]:
        """The name of each class. There are none where the labels are scores."""
        return self.classes.names

    @property
    def is_regression(self) -> bool:
        """Whether the labels are scores."""
        return not self.class_names

    def to_json(self) -> dict[str, Any]:
        stored = {**super().to_json(), "class_names": self.class_names, "multi_label": self.classes.multi_label}
        if self.text_column:
            stored["text_column"] = self.text_column
        return stored


def load_data(recipe: TextClassificationRecipe, context: Context) -> EncoderData[ClassificationMetadata]:
    """Find the files, the tokenizer and the classes, and tokenize each split."""
    settings = recipe.data
    cache = TextCache("TextClassification", settings, context.cache_dir)
    files = find_files(settings, context, "labelled", is_text_table)
    unlabelled = 0
    if files.eval_is_test and files.train:
        unlabelled = count_if_unlabelled(files.eval, files.train[0], settings.text, settings.label)
    if unlabelled:
        files = SplitFiles(files.train, [])
    tokenizer = find_tokenizer(recipe, context)
    if tokenizer is None:
        tokenizer = cache.learned_tokenizer(files.learned_from, functools.partial(_all_texts, settings))

    files = files.needed(context)
    classes = _stored_classes(context) or find_classes(
        _as_resumed(recipe, context), files.learned_from, context.training
    )
    text_column = context.stored_metadata.get("text_column")
    if not (context.stored_metadata or settings.text or settings.earlier_rules):
        text_column = guessed_text_column(files.learned_from[0], settings.label)
    metadata = ClassificationMetadata(tokenizer, classes, text_column)
    _refuse_unused_teacher(recipe, metadata, context)

    make_rows = functools.partial(_labelled_rows, settings, metadata)
    # The names of a shard's classes may be in another file.
    is_shard = hugging_face.is_shard(files.scored[0])
    declared = declared_classes(files.scored[0], settings.text, settings.label) if is_shard else []
    depends_on = (classes, declared, text_column)
    train = cache.token_rows(files.train, make_rows, tokenizer, depends_on)
    evaluation = cache.token_rows(files.eval, make_rows, tokenizer, depends_on)
    skipped = skipped_in(train, evaluation)
    skipped[WITHOUT_LABEL] += unlabelled
    return EncoderData(
        train, evaluation, metadata, for_training=context.training, skipped=+skipped, eval_is_test=files.eval_is_test
    )


def load_metadata(recipe: TextClassificationRecipe, context: Context) -> ClassificationMetadata:
    """Take the tokenizer and the classes from a stored run, or else from the checkpoint."""
    tokenizer = require_tokenizer(recipe, context)
    # transformers leaves the names out of a config.json if there are two classes, and they have none.
    classes = _stored_classes(context) or checkpoint_classes(recipe) or Classes(["0", "1"])
    return ClassificationMetadata(tokenizer, classes, context.stored_metadata.get("text_column"))


def count_classes(data: EncoderData[ClassificationMetadata], split: Source | Stream) -> ClassCounts:
    """Count the texts of each class in a split."""
    classes = data.metadata.classes
    if not classes.names:
        return ClassCounts()
    rows, indices = stored_rows(split)
    if classes.multi_label:
        is_in_split = np.repeat(np.isin(np.arange(len(rows)), indices), rows.sizes(LABEL))
        labels = rows.values(LABEL)[is_in_split] - 1
    else:
        labels = rows.values(LABEL)[indices]
    return ClassCounts(classes.names, np.bincount(labels[labels >= 0], minlength=len(classes.names)).tolist())


def encode_examples(examples: Sequence[Sequence[str]], tokenizer: Tokenizer, max_length: int) -> list[dict[str, Any]]:
    """Tokenize examples of one or two texts each into the model's inputs and `IS_CUT`, cut to `max_length` tokens."""
    room_for_one = max_length - len(tokenizer.join([]).token_ids)
    room_for_two = max_length - len(tokenizer.join([], []).token_ids)
    encoded = iter(tokenizer.encode(list(itertools.chain.from_iterable(examples))))
    rows = []
    for texts in examples:
        first = next(encoded)
        if len(texts) == 1:
            is_cut = len(first) > room_for_one
            joined = tokenizer.join(first[:room_for_one])
        else:
            second = next(encoded)
            is_cut = len(first) + len(second) > room_for_two
            # The longer of the two is cut first.
            second = second[: max(room_for_two // 2, room_for_two - len(first))]
            joined = tokenizer.join(first[: room_for_two - len(second)], second)
        rows.append({**encoder_row(joined, tokenizer.second_type), IS_CUT: is_cut})
    return rows


def _as_resumed(recipe: TextClassificationRecipe, context: Context) -> TextClassificationRecipe:
    """A run that took its labels for classes goes on doing so, whatever `auto` makes of them now."""
    if recipe.data.label_kind != "auto" or not context.resumed_metadata.get("class_names"):
        return recipe
    return recipe.model_copy(update={"data": recipe.data.model_copy(update={"label_kind": "single"})})


def _stored_classes(context: Context) -> Classes | None:
    names = context.stored_metadata.get("class_names")
    return None if names is None else Classes(names, context.stored_metadata.get("multi_label", False))


def _refuse_unused_teacher(
    recipe: TextClassificationRecipe, metadata: ClassificationMetadata, context: Context
) -> None:
    if metadata.is_regression and recipe.distillation.teacher and context.training and not recipe.data.earlier_rules:
        raise UsageError("distillation.teacher needs classes, and the labels of this data are scores; leave it out")


def _all_texts(settings: LabelledTextData, paths: list[Path]) -> Iterator[str]:
    for example in read_examples(settings, paths):
        yield from example.texts


def _labelled_rows(
    settings: LabelledTextData, metadata: ClassificationMetadata, paths: list[Path], skipped: Skipped
) -> Iterator[Row]:
    classes = metadata.classes
    settings = metadata.settings_for(paths, settings)
    marks_unlabelled = bool(classes.names) and UNLABELLED not in classes.names
    for block in in_blocks(read_examples(settings, paths, skipped)):
        rows = encode_examples([example.texts for example in block], metadata.tokenizer, settings.length_limit)
        for example, row in zip(block, rows, strict=True):
            if marks_unlabelled and example.label == UNLABELLED:
                skipped[WITHOUT_LABEL] += 1
                continue
            skipped[f"texts cut at {settings.length_limit:,} tokens"] += row[IS_CUT]
            label = classes.encode(example)
            if isinstance(label, list):
                label = [*(index + 1 for index in label), 0]
            yield {**row, LABEL: label, IDENTITY: text_identity(*example.texts)}
