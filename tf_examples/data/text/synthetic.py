"""Made-up sentences in each text task's file format, with something to learn."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tf_examples.data.cache import cached_folder

_WORDS = ("red", "green", "blue", "cat", "dog", "bird", "runs", "sings", "sleeps", "here", "there", "today")
_SPLIT_SIZES = {"train": 64, "dev": 11}


def _labelled_files(sentences: list[str]) -> dict[str, str]:
    """The label says whether the sentence mentions a cat."""
    rows = [f"{sentence}\t{int('cat' in sentence)}" for sentence in sentences]
    return {"tsv": "\n".join(["text\tlabel", *rows])}


def _tagged_files(sentences: list[str]) -> dict[str, str]:
    """Each animal is an entity."""
    lines = []
    for sentence in sentences:
        lines += [f"{word} {'B-ANIMAL' if word in ('cat', 'dog', 'bird') else 'O'}" for word in sentence.split()]
        lines.append("")
    return {"conll": "\n".join(lines)}


def _squad_files(sentences: list[str]) -> dict[str, str]:
    """The answer is the first word."""
    paragraphs = []
    for sentence in sentences:
        answer = {"text": sentence.split()[0], "answer_start": 0}
        paragraphs.append({"context": sentence, "qas": [{"question": "first", "answers": [answer]}]})
    return {"json": json.dumps({"data": [{"paragraphs": paragraphs}]})}


def _corpus_files(sentences: list[str]) -> dict[str, str]:
    """Each sentence is a document."""
    return {"txt": "\n\n".join(sentences)}


def _parallel_files(sentences: list[str]) -> dict[str, str]:
    """The translation is the first half, in capitals."""
    translations = [sentence[: len(sentence) // 2].upper() for sentence in sentences]
    return {"en": "\n".join(sentences), "de": "\n".join(translations)}


# Each gives the text of a split's files, by suffix.
_FORMATS: dict[str, Callable[[list[str]], dict[str, str]]] = {
    "labelled": _labelled_files,
    "tagged": _tagged_files,
    "squad": _squad_files,
    "corpus": _corpus_files,
    "parallel": _parallel_files,
}


def synthetic_folder(file_format: str, cache_dir: Path) -> Path:
    """Return a cached data folder with two splits. `file_format` is a key of `_FORMATS`."""

    def write(folder: Path) -> None:
        random = np.random.RandomState(0)
        for split, size in _SPLIT_SIZES.items():
            sentences = [" ".join(random.choice(_WORDS, random.randint(3, 20))) for _ in range(size)]
            for suffix, text in _FORMATS[file_format](sentences).items():
                (folder / f"{split}.{suffix}").write_text(text)

    return cached_folder(cache_dir, f"synthetic-{file_format}-1", write)
