"""Pre-training rows, from plain text or from BERT's records. Memory does not grow with the corpus."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tf_examples.data.lines import read_lines
from tf_examples.data.text.rows import Row, in_blocks, integer_records
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import UsageError

# Sequences are packed, and held out, in groups: an article where headings mark them, else about this many.
_GROUP_SEQUENCES = 200
_HEADING = re.compile(r"\s*= [^=].*[^=] =\s*")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?= [A-Z\"])")

# Two runs of sentences, or one.
Parts = tuple[list[int], list[int] | None]


def text_rows(paths: Sequence[Path], tokenizer: Tokenizer, length: int, pairs: bool, pack: int) -> Iterator[Row]:
    """A blank line ends a document, and no sequence crosses that."""
    for number, group in enumerate(_groups(paths, tokenizer, length - 2 - pairs, pairs)):
        for row in packed([tokenizer.join(*parts) for parts in group], length, pack):
            yield {**row, "group": number}


def _groups(paths: Sequence[Path], tokenizer: Tokenizer, room: int, pairs: bool) -> Iterator[list[Parts]]:
    group: list[Parts] = []
    sentences: list[list[int]] = []

    def close() -> None:
        tokens = [token for sentence in sentences for token in sentence]
        middle = sum(map(len, sentences[: len(sentences) // 2])) or len(tokens) // 2
        if len(tokens) > 1:
            group.append((tokens[:middle], tokens[middle:]) if pairs else (tokens, None))
        sentences.clear()

    for path in paths:
        pieces, has_headings = (piece for _, line in read_lines(path) for piece in _SENTENCE_END.split(line)), False
        for block in in_blocks(pieces):
            for text, ids in zip(block, tokenizer.encode([text.strip() for text in block]), strict=True):
                has_headings |= (is_heading := bool(_HEADING.fullmatch(text)))
                if is_heading or not ids:
                    close()
                if group and (is_heading or len(group) >= _GROUP_SEQUENCES * (20 if has_headings else 1)):
                    yield group
                    group = []
                for start in range(0, len(ids), room):
                    if sum(map(len, sentences)) + len(ids[start : start + room]) > room:
                        close()
                    sentences.append(ids[start : start + room])
        close()
    yield group


def packed(sequences: Iterable[tuple[list[int], list[int]]], length: int, most: int) -> list[dict[str, list[int]]]:
    """First fit, longest first, with at most `most` sequences in a row. `mask` numbers them from 1."""
    rows: list[dict[str, list[int]]] = []
    open_rows: list[dict[str, list[int]]] = []
    for ids, types in sorted(sequences, key=lambda sequence: -len(sequence[0])):
        if not (row := next((row for row in open_rows if len(row["mask"]) + len(ids) <= length), None)):
            row = {"token_ids": [], "token_types": [], "mask": []}
            rows.append(row)
            open_rows.append(row)
        number = max(row["mask"], default=0) + 1
        row["token_ids"] += ids
        row["token_types"] += types
        row["mask"] += [number] * len(ids)
        if number == most or len(row["mask"]) + 4 > length:
            open_rows = [other for other in open_rows if other is not row]
    return rows


def record_rows(paths: Sequence[Path], vocab_size: int) -> Iterator[Row]:
    """`given_words` has 1 + the hidden word at each masked place, and `given_order` 1 + the label at each start."""
    for where, record in integer_records(paths, ("input_ids", "input_mask", "segment_ids")):
        try:
            real = record["input_mask"] > 0
            ids, (words, order) = record["input_ids"], np.zeros((2, len(real)), np.int64)
            if "masked_lm_positions" in record:
                used = record["masked_lm_weights"] > 0
                words[record["masked_lm_positions"][used]] = record["masked_lm_ids"][used] + 1
            if "next_sentence_labels" in record:
                used = record.get("next_sentence_weights", np.ones(1)) > 0
                order[record.get("next_sentence_positions", np.zeros(1, int))[used]] = (
                    record["next_sentence_labels"][used] + 1
                )
            mask = np.cumsum(record["positions"] == 0) if "positions" in record else record["input_mask"]
            row = {
                "token_ids": ids,
                "token_types": record["segment_ids"],
                "mask": mask,
                "given_words": words,
                "given_order": order,
            }
            row = {key: values[real] for key, values in row.items()}
        except (IndexError, KeyError, ValueError) as error:
            raise UsageError(f"{where}: its features do not fit together: {error}") from error
        if not real.any() or ids.min() < 0 or max(ids.max(), words.max() - 1) >= vocab_size:
            raise UsageError(f"{where} is empty, or has a word outside the vocabulary of {vocab_size:,}")
        yield row
