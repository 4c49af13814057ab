"""Finds the classes of a table of texts, and tokenizes its rows."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.data.classification.labelled import names_by_index
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.tables.schema import MAX_CLASSES, class_name
from tf_examples.data.text.labelled import LabelledText, is_text_table, read_labelled
from tf_examples.data.text.rows import Row, in_blocks
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import UsageError, suggest
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import read_settings
from tf_examples.tasks.definition import Context
from tf_examples.tasks.shared.text.data import TextCache, TextMetadata, find_files
from tf_examples.tasks.shared.text.encoder import EncoderData, encoder_row
from tf_examples.tasks.shared.text.find_tokenizer import find_tokenizer, require_tokenizer
from tf_examples.tasks.text_classification.config import LabelledTextData, TextClassificationRecipe

# The key of a row's class index, or of its score.
LABEL = "y"
# Token rows hold whole numbers, so a score is stored in these units.
SCORE_UNIT = 1e-4

# Labels are scores if they are numbers, not all whole, and there are more different ones than this.
_MAX_NUMERIC_CLASSES = 20
_NUMBER = re.compile(r"-?\d{1,5}([.,]\d+)?")


@dataclass(frozen=True)
class ClassificationMetadata(TextMetadata):
    """The tokenizer, and the name of each class. There are no classes where the labels are scores."""

    class_names: list[str]

    @property
    def is_regression(self) -> bool:
        """Whether the labels are scores."""
        return not self.class_names

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "class_names": self.class_names}


def load_data(recipe: TextClassificationRecipe, context: Context) -> EncoderData[ClassificationMetadata]:
    """Find the files, the tokenizer and the classes, and tokenize each split."""
    settings = recipe.data
    cache = TextCache("TextClassification", settings, context.cache_dir)
    files = find_files(settings, context, "labelled", is_text_table)
    tokenizer = find_tokenizer(recipe, context)
    if tokenizer is None:
        tokenizer = cache.learned_tokenizer(files.learned_from, functools.partial(_all_texts, settings))

    files = files.needed(context)
    class_names = context.stored_metadata.get("class_names")
    if class_names is None:
        class_names = _find_classes(recipe, files.learned_from, context.training)
    metadata = ClassificationMetadata(tokenizer, class_names)

    make_rows = functools.partial(_labelled_rows, settings, metadata)
    return EncoderData(
        train=cache.token_rows(files.train, make_rows, tokenizer, depends_on=(class_names,)),
        eval=cache.token_rows(files.eval, make_rows, tokenizer, depends_on=(class_names,)),
        metadata=metadata,
        for_training=context.training,
    )


def load_metadata(recipe: TextClassificationRecipe, context: Context) -> ClassificationMetadata:
    """Take the tokenizer and the classes from a stored run, or else from the checkpoint."""
    tokenizer = require_tokenizer(recipe, context)
    class_names = context.stored_metadata.get("class_names")
    if class_names is None:
        class_names = _checkpoint_classes(recipe) or ["0", "1"]
    return ClassificationMetadata(tokenizer, class_names)


def encode_examples(examples: Sequence[Sequence[str]], tokenizer: Tokenizer, max_length: int) -> list[dict[str, Any]]:
    """Tokenize examples of one or two texts each into the model's inputs, cut to `max_length` tokens."""
    room_for_one = max_length - len(tokenizer.join([]).token_ids)
    room_for_two = max_length - len(tokenizer.join([], []).token_ids)
    encoded = iter(tokenizer.encode(list(itertools.chain.from_iterable(examples))))
    rows = []
    for texts in examples:
        first = next(encoded)
        if len(texts) == 1:
            joined = tokenizer.join(first[:room_for_one])
        else:
            # The longer of the two is cut first.
            second = next(encoded)[: max(room_for_two // 2, room_for_two - len(first))]
            joined = tokenizer.join(first[: room_for_two - len(second)], second)
        rows.append(encoder_row(joined))
    return rows


def _all_texts(settings: LabelledTextData, paths: list[Path]) -> Iterator[str]:
    for example in read_labelled(paths, settings.text, settings.label):
        yield from example.texts


def _find_classes(recipe: TextClassificationRecipe, paths: list[Path], training: bool) -> list[str]:
    """Return the class names in the order of their indices, or none if the labels are scores."""
    if recipe.data.labels:
        return names_by_index(read_labels(Path(recipe.data.labels)))
    labels = _distinct_labels(recipe.data, paths)
    if _are_scores(list(labels)):
        return []

    # A fine-tuned checkpoint keeps its own order, for labels that are its names or its indices.
    stored = _checkpoint_classes(recipe)
    stored_spellings = {name.casefold() for name in stored} | {str(index) for index in range(len(stored))}
    if stored_spellings.issuperset(labels) and (len(labels) == len(stored) or not training):
        return stored

    if len(labels) < 2:
        raise UsageError(f"{paths[0]} has only one label; see data.label")
    return sorted(labels.values(), key=_class_order)


def _distinct_labels(settings: LabelledTextData, paths: list[Path]) -> dict[str, str]:
    """Return the first spelling of each label, by its case-folded form."""
    labels: dict[str, str] = {}
    for example in read_labelled(paths, settings.text, settings.label):
        name = class_name(example.label)
        labels.setdefault(name.casefold(), name)
        if len(labels) > MAX_CLASSES:
            raise UsageError(f"{example.path} has over {MAX_CLASSES:,} different labels; see data.label")
    return labels


def _are_scores(labels: list[str]) -> bool:
    are_numbers = all(_NUMBER.fullmatch(label) for label in labels)
    are_indices = all(label.isdecimal() for label in labels)
    return len(labels) > _MAX_NUMERIC_CLASSES and are_numbers and not are_indices


def _class_order(name: str) -> tuple[int, str]:
    """Words sort alphabetically. Whole numbers follow them, with 9 before 10."""
    digits = len(name) if name.isdecimal() else 0
    return digits, name


def _checkpoint_classes(recipe: TextClassificationRecipe) -> list[str]:
    if not recipe.model.weights:
        return []
    names = read_settings(locate(recipe.model.weights)).get("id2label", {})
    return [str(names.get(str(index), index)) for index in range(len(names))]


def _labelled_rows(settings: LabelledTextData, metadata: ClassificationMetadata, paths: list[Path]) -> Iterator[Row]:
    indices = _class_indices(metadata.class_names)
    for block in in_blocks(read_labelled(paths, settings.text, settings.label)):
        rows = encode_examples([example.texts for example in block], metadata.tokenizer, settings.max_length)
        for example, row in zip(block, rows, strict=True):
            yield {**row, LABEL: _encode_label(example, metadata, indices)}


def _class_indices(class_names: list[str]) -> dict[str, int]:
    """A label is a class's name in any letter case. It may also be its index, unless the names are numbers too."""
    indices = {}
    if not all(name.isdecimal() for name in class_names):
        indices = {str(index): index for index in range(len(class_names))}
    return indices | {name.casefold(): index for index, name in enumerate(class_names)}


def _encode_label(example: LabelledText, metadata: ClassificationMetadata, indices: Mapping[str, int]) -> int:
    try:
        if metadata.is_regression:
            return round(float(example.label.replace(",", ".")) / SCORE_UNIT)
        return indices[class_name(example.label).casefold()]
    except (KeyError, ValueError, OverflowError):
        hint = suggest(example.label, metadata.class_names or ["a number"])
        raise UsageError(f"{example.path}, line {example.line}: unknown label {example.label!r}; {hint}") from None
