"""The text tasks' readers of Hugging Face's files, of lists of labels and of parallel text."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from readers import Case
from tf_examples.data.text.labelled import read_labelled
from tf_examples.data.text.squad import read_squad
from tf_examples.tasks.pretraining.readers import text_column
from tf_examples.tasks.text_to_text.config import PairData
from tf_examples.tasks.text_to_text.data import read_pairs
from tf_examples.tasks.text_to_text.readers.pairs import PairOptions

_ROWS = 3000


def _row(number: int) -> dict[str, Any]:
    text = f"The cat number {number} sleeps here today."
    return {
        "text": text,
        "label": ["a", "b"][: number % 3],
        "translation": {"en": text, "de": text.upper()},
        "question": "Who?",
        "context": text,
        "answers": {"text": ["cat"], "answer_start": [4]},
    }


def _write_parquet(columns: list[str], folder: Path, size: int) -> None:
    table = pyarrow.Table.from_pylist([_row(number) for number in range(size)])
    pyarrow.parquet.write_table(table.select(columns), folder / "train.parquet")


def _write_json_lines(folder: Path, size: int) -> None:
    (folder / "train.jsonl").write_text("".join(json.dumps(_row(number)) + "\n" for number in range(size)))


def _write_parallel(folder: Path, size: int) -> None:
    for language in ("en", "de"):
        (folder / f"train.{language}").write_bytes(b"A stray\rreturn.\r\n" * size)


def _parquet(*columns: str) -> Callable[[Path, int], None]:
    return functools.partial(_write_parquet, list(columns))


def _last_file(folder: Path) -> list[Path]:
    return [max(folder.iterdir())]


def _read_labelled(folder: Path, cache_dir: Path) -> int:
    return sum(1 for _ in read_labelled(_last_file(folder), ["text"], None))


def _read_questions(folder: Path, cache_dir: Path) -> int:
    return len(read_squad(_last_file(folder)))


def _read_pairs(folder: Path, cache_dir: Path) -> int:
    return sum(1 for _ in read_pairs(_last_file(folder), PairOptions(PairData(), tokenizer=None)))


def _read_corpus(folder: Path, cache_dir: Path) -> int:
    return sum(1 for _ in text_column.READER.read(_last_file(folder)).texts())


CASES = [
    Case("text: labels in Parquet", _parquet("text", "label"), _read_labelled, _ROWS),
    Case("text: lists of labels in JSON Lines", _write_json_lines, _read_labelled, _ROWS),
    Case("text: questions in Parquet", _parquet("question", "context", "answers"), _read_questions, _ROWS),
    Case("text: questions in JSON Lines", _write_json_lines, _read_questions, _ROWS),
    Case("text: translations in Parquet", _parquet("translation"), _read_pairs, _ROWS),
    Case("text: parallel files", _write_parallel, _read_pairs, _ROWS),
    Case("text: a corpus in Parquet", _parquet("text"), _read_corpus, _ROWS),
    Case("text: a corpus in JSON Lines", _write_json_lines, _read_corpus, _ROWS),
]
