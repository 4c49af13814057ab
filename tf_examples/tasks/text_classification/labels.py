"""Finds what kind of labels a table of texts has, and turns each into numbers."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tf_examples.console import say
from tf_examples.data.classification.labelled import names_by_index
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.spelling import spelling_key, tidy_spelling
from tf_examples.data.tables.schema import MAX_CLASSES, class_name
from tf_examples.data.text.labelled import Label, LabelledText, declared_classes, label_and_rivals, read_labelled
from tf_examples.data.text.rows import Skipped
from tf_examples.errors import UsageError, suggest
from tf_examples.tasks.shared.text.checkpoint_head import checkpoint_head
from tf_examples.tasks.text_classification.config import LabelledTextData, TextClassificationRecipe

# Token rows hold whole numbers, so a score is stored in these units.
SCORE_UNIT = 1e-4

# Up to this many different whole numbers are classes.
_MAX_NUMERIC_CLASSES = 20
_NUMBER = re.compile(r"-?\d{1,5}([.,]\d+)?(e-\d+)?")
_QUANTITY_WORDS = frozenset({"score", "price", "count", "age", "votes", "upvotes", "likes", "points", "amount"})
_FLAGS = {"0": False, "1": True, "false": False, "true": True}


@dataclass(frozen=True)
class Classes:
    """What the labels of the data mean.

    Attributes:
        names: The classes, in the order of their indices. There are none where the labels are scores.
        multi_label: Whether a text has any number of them, and not exactly one.
    """

    names: list[str]
    multi_label: bool = False

    def encode(self, example: LabelledText) -> int | list[int]:
        """Return an example's score in `SCORE_UNIT`s, its class's index, or the indices of its several classes."""
        label = example.label
        location = f"{example.path}, line {example.line}"
        labels = _as_tuple(label)
        if self.multi_label and _are_flags(label) and len(labels) == len(self.names) and self._takes_flags(labels):
            return [index for index, flag in enumerate(labels) if _FLAGS[_key(flag)]]
        if self.multi_label:
            return sorted({self._index(name, location) for name in labels})
        if len(labels) != 1:
            raise UsageError(f"{location}: there are {len(labels)} labels, but the model gives each text exactly one")
        if self.names:
            return self._index(labels[0], location)
        try:
            return round(float(labels[0].replace(",", ".")) / SCORE_UNIT)
        except (ValueError, OverflowError):
            raise UsageError(f"{location}: unknown label {labels[0]!r}; expected a number") from None

    def _takes_flags(self, labels: tuple[str, ...]) -> bool:
        """With two classes, [0, 1] could also list them both. Classes that were found from flags say so by name."""
        return len(labels) > 2 or self.names != ["0", "1"]

    def _index(self, label: str, location: str) -> int:
        for spelling in (class_name(label).casefold(), _key(label)):
            if spelling in self._indices:
                return self._indices[spelling]
        raise UsageError(f"{location}: unknown label {label!r}; {suggest(label, self.names)}")

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        """A label is a class's name in any spelling. It may also be its index, unless the names are numbers too."""
        indices = {}
        if not all(name.lstrip("+-").isdecimal() for name in self.names):
            indices = {str(index): index for index in range(len(self.names))}
        indices |= {_key(name): index for index, name in enumerate(self.names)}
        return indices | {name.casefold(): index for index, name in enumerate(self.names)}


def read_examples(
    settings: LabelledTextData, paths: list[Path], skipped: Skipped | None = None
) -> Iterator[LabelledText]:
    """Read the labelled texts of one split."""
    return read_labelled(paths, settings.text, settings.label, skipped, verbatim=settings.earlier_rules)


def find_classes(recipe: TextClassificationRecipe, paths: list[Path], training: bool) -> Classes:
    """Decide from one split's labels whether they are scores, classes or sets of classes, and name the classes."""
    settings = recipe.data
    survey = _survey(settings, paths)
    if settings.label_kind == "number":
        _check_scores(survey, settings, paths[0])
        return Classes([])
    if settings.labels:
        return Classes(names_by_index(read_labels(Path(settings.labels))), survey.multi_label)
    declared = [] if settings.earlier_rules else declared_classes(paths[0], settings.text, settings.label)
    stored_classes = checkpoint_classes(recipe, training)
    stored = stored_classes.names if stored_classes else []
    if survey.flag_count and not declared:
        numbered = [f"label_{index}" for index in range(survey.flag_count)]
        return Classes(stored if len(stored) == survey.flag_count else numbered, multi_label=True)
    labels = {_key(name): name for name in declared} or survey.spellings
    # A fine-tuned checkpoint keeps its own order, for labels that are its names or its indices.
    stored_spellings = {_key(name) for name in stored} | {str(index) for index in range(len(stored))}
    if labels and stored_spellings.issuperset(labels) and (len(labels) == len(stored) or not training):
        return Classes(stored, survey.multi_label)

    may_be_scores = labels and settings.label_kind == "auto" and not (survey.multi_label or declared)
    tests_a_scorer = stored_classes == Classes([]) and not training and all(map(_NUMBER.fullmatch, labels))
    if may_be_scores and (tests_a_scorer or _are_scores(survey, settings, paths[0])):
        say("the labels are scores, so this is regression; --set data.label_kind=single makes them classes")
        return Classes([])

    if not labels:
        raise UsageError(f"{paths[0]} has no labels; see data.label")
    if len(labels) < 2 and not survey.multi_label:
        raise UsageError(f"{paths[0]} has only one label; see data.label")
    return Classes(declared or sorted(labels.values(), key=_class_order), survey.multi_label)


def checkpoint_classes(recipe: TextClassificationRecipe, training: bool = False) -> Classes | None:
    """Return the classes that a Hugging Face checkpoint in `--weights` was fine-tuned on, if it says."""
    names, problem_type = checkpoint_head(recipe)
    if problem_type == "multi_label_classification":
        return Classes(names or ["0", "1"], multi_label=True)
    # A softmax over one output is always 1. Rerankers and models of similarity give a score.
    if len(names) == 1:
        return Classes([])
    if problem_type == "regression" and training:
        return None  # it gets a new head
    if problem_type == "regression":
        raise UsageError(
            f'--weights: {recipe.model.weights} has problem_type="regression" and several outputs, not one'
        )
    return Classes(names) if names else None


@dataclass(frozen=True)
class _Survey:
    """All the labels of a split.

    Attributes:
        spellings: The first spelling of each label, by what all its spellings have in common.
        multi_label: Whether some text has no label, or several.
        flag_count: If each text has a 0 or a 1 for every class, the number of classes. Otherwise 0.
        examples: The number of texts.
    """

    spellings: dict[str, str]
    multi_label: bool
    flag_count: int
    examples: int


def _survey(settings: LabelledTextData, paths: list[Path]) -> _Survey:
    spellings: dict[str, str] = {}
    sizes = set()
    all_flags = True
    examples = 0
    for example in read_examples(settings, paths):
        examples += 1
        labels = _as_tuple(example.label)
        sizes.add(len(labels))
        all_flags = all_flags and _are_flags(example.label)
        for name in map(class_name, labels):
            if settings.earlier_rules:
                spellings.setdefault(name.casefold(), name)
            else:
                spellings.setdefault(_key(name), tidy_spelling(name))
        if len(spellings) > MAX_CLASSES:
            if settings.label_kind != "single" and all(map(_NUMBER.fullmatch, spellings)):
                break  # so many numbers are scores, and the rest need not be listed
            raise UsageError(f"{example.path} has over {MAX_CLASSES:,} different labels; see data.label")
    flag_count = max(sizes) if all_flags and len(sizes) == 1 else 0
    return _Survey(spellings, multi_label=bool(sizes - {1}), flag_count=flag_count, examples=examples)


def _key(label: str) -> str:
    """What a label's spellings have in common, in any letter case and any Unicode form."""
    return spelling_key(class_name(label))


def _as_tuple(label: Label) -> tuple[str, ...]:
    return (label,) if isinstance(label, str) else label


def _are_flags(label: Label) -> bool:
    return isinstance(label, tuple) and len(label) > 1 and all(_key(item) in _FLAGS for item in label)


def _are_scores(survey: _Survey, settings: LabelledTextData, path: Path) -> bool:
    """Numbers with a fraction are scores. Whole numbers are usually classes."""
    labels = list(survey.spellings)
    are_many = len(labels) > _MAX_NUMERIC_CLASSES
    if all(map(str.isdecimal, labels)):
        return are_many and not settings.earlier_rules and _are_whole_scores(survey, settings, path)
    has_fraction = not all(label.removeprefix("-").isdecimal() for label in labels)
    return all(map(_NUMBER.fullmatch, labels)) and (are_many or (has_fraction and not settings.earlier_rules))


def _are_whole_scores(survey: _Survey, settings: LabelledTextData, path: Path) -> bool:
    """Many whole numbers are scores if their column is named as a quantity, or if they are scattered and rare."""
    count = len(survey.spellings)
    are_scattered = 2 * count > survey.examples and max(map(int, survey.spellings)) > 2 * count
    column, rivals = label_and_rivals(path, settings.text, settings.label)
    if _QUANTITY_WORDS.isdisjoint(column.split("_")) and not are_scattered and count <= MAX_CLASSES:
        return False
    if rivals and not settings.label:
        raise UsageError(
            f"{path}: the label could be the number in {column} or the class in {' or '.join(rivals)}; "
            "name it with --set data.label=NAME"
        )
    _check_scores(survey, settings, path)
    return True


def _check_scores(survey: _Survey, settings: LabelledTextData, path: Path) -> None:
    if settings.labels or survey.multi_label:
        raise UsageError("data.label_kind=number takes one number for each text, and no --labels")
    for label in survey.spellings:
        if not _NUMBER.fullmatch(label):
            raise UsageError(f"{path}: a score is a number with up to five digits before its decimal mark, not {label}")


def _class_order(name: str) -> tuple[int, str]:
    """Words sort alphabetically. Whole numbers follow them, with 9 before 10."""
    digits = len(name) if name.isdecimal() else 0
    return digits, name
