"""Made-up sentences in each task's file format, with something to learn."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from tf_examples.data.cache import cached_folder

_WORDS = ("red", "green", "blue", "cat", "dog", "bird", "runs", "sings", "sleeps", "here", "there", "today")


def synthetic_folder(kind: str, cache_dir: Path) -> Path:
    """`kind` is labelled, squad, corpus or parallel."""

    def write(folder: Path) -> None:
        random = np.random.RandomState(0)
        for split, count in (("train", 64), ("dev", 11)):
            lines = [" ".join(random.choice(_WORDS, random.randint(3, 20))) for _ in range(count)]
            paragraphs = [
                {
                    "context": line,
                    "qas": [{"question": "first", "answers": [{"text": line.split()[0], "answer_start": 0}]}],
                }
                for line in lines
            ]
            files = {
                "labelled": {"tsv": "\n".join(["text\tlabel", *(f"{line}\t{int('cat' in line)}" for line in lines)])},
                "squad": {"json": json.dumps({"data": [{"paragraphs": paragraphs}]})},
                "corpus": {"txt": "\n\n".join(lines)},
                "parallel": {"en": "\n".join(lines), "de": "\n".join(line[: len(line) // 2].upper() for line in lines)},
            }
            for suffix, text in files[kind].items():
                (folder / f"{split}.{suffix}").write_text(text)

    return cached_folder(cache_dir, f"synthetic-{kind}-1", write)
