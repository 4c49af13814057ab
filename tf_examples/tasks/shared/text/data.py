"""What every text task does with its data: it finds the files, tokenizes them into the cache, and batches by length."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.console import say
from tf_examples.data import hugging_face
from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.order import LengthOrder, Order
from tf_examples.data.source import Source, Stream, digest
from tf_examples.data.splits import (
    TEST_NAMES,
    TRAIN_NAMES,
    VALIDATION_NAMES,
    entries,
    pick_splits,
    split_files,
    split_word,
    without_evaluation_files,
)
from tf_examples.data.text.rows import Row, Skipped, TokenRows, stored_rows
from tf_examples.data.text.synthetic import synthetic_folder
from tf_examples.data.text.tokenizer import Tokenizer, load_tokenizer, train_tokenizer
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, Metadata
from tf_examples.tasks.pipeline import InputPipeline
from tf_examples.tasks.shared.text.config import TextData

# The key of a run's metadata that holds `Tokenizer.second_type`, unless that is 1.
SECOND_TYPE = "second_token_type"

# The fields of `data` that change neither the vocabulary nor the token rows.
_NOT_IN_CACHE_KEY = {
    "holdout",
    "split_seed",
    "fold",
    "folds",
    "selection_holdout",
    "separate_duplicates",
    "score_trained",
    "max_batch_tokens",
    "pad_to",
}
# What Hugging Face keeps beside its data.
_DESCRIPTIONS = ("dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json")


@dataclass(frozen=True)
class TextMetadata(Metadata):
    """What every text task keeps with a run: its tokenizer."""

    tokenizer: Tokenizer

    def to_json(self) -> dict[str, Any]:
        vocabulary = {"vocabulary": f"{self.tokenizer.size} pieces, fingerprint {self.tokenizer.fingerprint}"}
        return vocabulary if self.tokenizer.second_type else {**vocabulary, SECOND_TYPE: 0}

    def save_assets(self, folder: Path) -> None:
        self.tokenizer.save(folder)


@dataclass(frozen=True)
class SplitFiles:
    """The files of each split. Either list may be empty. `eval_is_test` is as in `TaskData`."""

    train: list[Path]
    eval: list[Path]
    eval_is_test: bool = False

    def needed(self, context: Context) -> SplitFiles:
        """Return the files to read. A run that only evaluates leaves out a training split that it does not score."""
        if self.eval and not context.training:
            return SplitFiles([], self.eval, self.eval_is_test)
        return self

    @property
    def learned_from(self) -> list[Path]:
        """The files that a vocabulary or the class names come from."""
        return self.train or self.eval

    @property
    def scored(self) -> list[Path]:
        """The files that the evaluation's examples are in. Without a split they are held out of the training files."""
        return self.eval or self.train


def find_files(
    settings: TextData, context: Context, synthetic_format: str, accept: Callable[[Path], bool]
) -> SplitFiles:
    """Find the files of each split.

    Args:
        settings: The recipe's `data`.
        context: The task's context.
        synthetic_format: The format in which `--dataset=synthetic` is written; see `synthetic_folder`.
        accept: Says whether a file in the data folder is one that the task reads.
    """
    if context.data is not None or settings.dataset not in (None, "synthetic"):
        raise UsageError("text tasks read files; give --data_dir")
    if settings.dataset:
        folder = synthetic_folder(synthetic_format, context.cache_dir)
        settings = settings.model_copy(update={"dir": str(folder)})

    def is_data(path: Path) -> bool:
        is_scratch = path.suffix == ".arrow" and path.name.startswith("cache-")
        return path.name not in _DESCRIPTIONS and not is_scratch and accept(path)

    found = _hugging_face_files(settings, is_data)
    if found:
        return found
    train, evaluation = split_files(settings, is_data, "text file of this task")
    if settings.eval or not evaluation:
        return SplitFiles(train, evaluation)
    is_in_split_folder = evaluation[0].parent != Path(str(settings.dir))
    split = split_word(evaluation[0].parent.name if is_in_split_folder else evaluation[0].name)
    return SplitFiles(train, evaluation, eval_is_test=split in TEST_NAMES)


def _hugging_face_files(settings: TextData, is_data: Callable[[Path], bool]) -> SplitFiles | None:
    """The Parquet or Arrow shards in `--data_dir`, unless that has data files of another kind."""
    if not settings.dir or not Path(settings.dir).is_dir() or (settings.train and settings.eval):
        return None
    folder = Path(settings.dir)
    if any(path.is_file() and is_data(path) and not hugging_face.is_shard(path) for path in entries(folder)):
        return None
    shards = hugging_face.find_splits(folder)
    if not shards:
        return None
    train_name, eval_name = pick_splits(shards, folder)
    train_name = train_name or _split_called(TRAIN_NAMES, shards, folder)
    if eval_name is None or eval_name.lower() in TEST_NAMES:
        eval_name = _split_called(VALIDATION_NAMES, shards, folder) or eval_name
    eval_name = eval_name or _split_called(TEST_NAMES, shards, folder)
    if train_name is None and not settings.train:
        if eval_name is None and len(shards) > 1:
            raise UsageError(f"{folder} has the splits {', '.join(shards)}; choose with --train_data and --eval_data")
        # With nothing else to train on, an evaluation split is data without a split.
        train_name = eval_name or next(iter(shards))
        eval_name = None

    named_train, named_eval = split_files(settings.model_copy(update={"dir": None}), is_data, "text file of this task")
    train = named_train or without_evaluation_files(shards[str(train_name)], settings)
    if named_eval or eval_name is None:
        return SplitFiles(train, named_eval)
    evaluation = [path for path in shards[eval_name] if path not in named_train]
    return SplitFiles(train, evaluation, eval_is_test=bool(evaluation) and split_word(eval_name) in TEST_NAMES)


def _split_called(words: Sequence[str], names: Iterable[str], folder: Path) -> str | None:
    """The split whose name has one of `words` in it, as `train_sft` has. Of MNLI's two, the matched one is usual."""
    found = [name for name in names if split_word(name) in words and not name.endswith("mismatched")]
    if len(found) > 1:
        raise UsageError(f"{folder} has the splits {', '.join(found)}; choose with --train_data and --eval_data")
    return found[0] if found else None


def refuse_labels_file(settings: TextData, task: str) -> None:
    """Refuse `data.labels` in a task that has no classes."""
    if settings.labels and not settings.earlier_rules:
        raise UsageError(f"--labels (data.labels) names classes, and {task} has none; leave it out")


def skipped_in(*splits: TokenRows | None) -> Skipped:
    """Add up what was left out of the splits, or cut."""
    return sum((split.skipped for split in splits if split is not None), collections.Counter())


@dataclass(frozen=True)
class TextCache:
    """One task's learned vocabularies and token rows, in the cache folder.

    Attributes:
        task_key: Sets the task's entries apart from other tasks'. It is in the key of what users have cached.
        settings: The recipe's `data`.
        folder: The cache folder.
    """

    task_key: str
    settings: TextData
    folder: Path

    def learned_tokenizer(
        self,
        paths: list[Path],
        read_texts: Callable[[list[Path]], Iterable[str]],
        train: Callable[[Iterable[str], int], Tokenizer] = train_tokenizer,
    ) -> Tokenizer:
        """Return a vocabulary that `train` learns from `read_texts(paths)`."""

        def learn(folder: Path) -> None:
            say(f"learning a vocabulary of up to {self.settings.vocab_size:,} pieces")
            train(read_texts(paths), self.settings.vocab_size).save(folder)

        folder = cached_folder(self.folder, f"vocabulary-2-{self._key(paths)}", learn)
        tokenizer = load_tokenizer(folder)
        if tokenizer is None:
            raise UsageError(f"the cached vocabulary in {folder} is damaged; delete that folder")
        return tokenizer

    def token_rows(
        self,
        paths: list[Path],
        make_rows: Callable[[list[Path], Skipped], Iterable[Row]],
        tokenizer: Tokenizer,
        depends_on: tuple[object, ...] = (),
    ) -> TokenRows | None:
        """Return the rows of `make_rows(paths, skipped)`, or None if there are no paths.

        Args:
            paths: The files of one split.
            make_rows: Reads and tokenizes them, and counts what it leaves out or cuts.
            tokenizer: The tokenizer that it uses.
            depends_on: Whatever else the rows depend on, besides the files and the recipe's `data`.
        """
        if not paths:
            return None
        if not tokenizer.second_type:
            depends_on = (*depends_on, SECOND_TYPE)
        key = digest(self._key(paths), tokenizer.fingerprint, str(depends_on))
        return TokenRows(key, functools.partial(make_rows, paths), self.folder, self.settings.pad_to)

    def _key(self, paths: Sequence[Path]) -> str:
        settings = self.settings.model_dump_json(exclude=_NOT_IN_CACHE_KEY)
        return digest(self.task_key, [str(path) for path in paths], stamp(_with_namesakes(paths)), settings)


def _with_namesakes(paths: Sequence[Path]) -> list[Path]:
    """Add the files that differ from one of `paths` only in their suffixes, as train.de does from train.en."""
    stems_by_folder: dict[Path, set[str]] = {}
    for path in paths:
        stems_by_folder.setdefault(path.parent, set()).add(_bare_stem(path))
    files = []
    for folder, stems in stems_by_folder.items():
        files += [file for file in folder.iterdir() if _bare_stem(file) in stems]
    return sorted(files)


def _bare_stem(path: Path) -> str:
    return path.name.split(".")[0]


class TextPipeline(InputPipeline):
    """Batches rows of similar length together, so that little of a batch is padding."""

    def __init__(self, settings: TextData) -> None:
        self.max_batch_tokens = settings.max_batch_tokens

    def order(self, source: Source | Stream, batch_size: int, seed: int) -> Order:
        assert isinstance(source, Source) and source.lengths is not None, "token rows know their lengths"
        return LengthOrder(source.lengths, batch_size, seed, self.max_batch_tokens)

    def longest(self, source: Source, indices: np.ndarray, training: bool) -> dict[str, int]:
        """Each key has its own length, so that a short summary is not padded to the length of its article."""
        rows, row_numbers = stored_rows(source)
        return {key: int(rows.sizes(key)[row_numbers[indices]].max()) for key in rows.ragged}


def create_text_pipeline(recipe: Any, data: Any, model: Any) -> InputPipeline:
    """Return the pipeline of a task whose cached rows are the model's input as they are."""
    return TextPipeline(recipe.data)
