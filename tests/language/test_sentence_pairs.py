"""Nothing but the meaning of a pair's parts tells its label."""

import collections
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from task_parts import TaskParts

from tf_examples.tasks.pretraining.masking import PAIR_LABELS

WORDS = ["cat", "dog", "bird", "tree", "stone", "river", "house", "road", "cloud", "field"]
UNMASKED = {"data.masked_share": 0, "data.random_share": 0, "data.pack": 1, "data.vocab_size": 200}
CLUES = {
    "starts": lambda first, second: (first[0] == "The", second[0] == "The"),
    "ends": lambda first, second: (first[-1][-1] == ".", second[-1][-1] == "."),
    "length": lambda first, second: len(second) // 4,
    "longer part": lambda first, second: np.sign(len(second) - len(first)),
    "whole length and end": lambda first, second: ((len(first) + len(second)) // 4, second[-1][-1] == "."),
}


def write_corpus():
    """The sentences are independent of each other, so no honest rule beats a coin."""
    random = np.random.default_rng(0)
    documents = []
    for _ in range(500):
        lengths = random.choice([3, 5, 8, 12, 17, 50], random.integers(1, 12))
        documents.append(" ".join(f"The {' '.join(random.choice(WORDS, length))}." for length in lengths))
    Path("train.txt").write_text("\n\n".join(documents))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "albert"])
def test_the_form_of_the_parts_does_not_tell_the_label(family):
    write_corpus()
    parts = TaskParts(family, task="pretraining", data_dir="train.txt", set={**UNMASKED, "data.max_length": 40})
    split = parts.data.train
    seeds = np.random.default_rng(1).integers(0, 1 << 30, (len(split), 2))
    batch = parts.pipeline.fetch(split, np.arange(len(split)), seeds, training=True)
    labels = batch[PAIR_LABELS][:, 0]
    assert len(labels) > 1000
    assert batch["mask"].sum(axis=1).max() <= 40

    decode = parts.data.metadata.tokenizer.decode
    rows = zip(batch["token_ids"], batch["token_types"], strict=True)
    pairs = [[decode(ids[types == part].tolist()).split() for part in (0, 1)] for ids, types in rows]
    for name, clue in CLUES.items():
        counts = collections.defaultdict(lambda: [0, 0])
        for pair, label in zip(pairs, labels, strict=True):
            counts[clue(*pair)][label] += 1
        assert sum(map(max, counts.values())) / len(labels) < 0.56, name


def test_pairs_leave_room_for_robertas_four_special_tokens():
    write_corpus()
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "The", ".", *WORDS]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({piece: n for n, piece in enumerate(pieces)}, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backend.save("tokenizer.json")
    settings = {"data.tokenizer": "tokenizer.json", "data.max_length": 24}
    assert TaskParts("bert", task="pretraining", data_dir="train.txt", set=settings).data.train.lengths.max() == 24
