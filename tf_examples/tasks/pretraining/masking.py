"""Turns stored rows into one step's examples: first the sentence pairs, then the masks.

Each example draws from its own seed, in a fixed order, so a step gets the same examples on any number of replicas.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tf_examples.data.source import Arrays, Source
from tf_examples.data.text.rows import padded, stored_rows
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.models.language import names
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.pretraining.readers.corpus import STORED_MLM_LABELS, STORED_PAIR_LABELS
from tf_examples.tasks.pretraining.sentence_pairs import Pair, PairMaker
from tf_examples.tasks.shared.text.data import TextPipeline
from tf_examples.tasks.shared.text.encoder import ENCODER_INPUTS

# The keys of a batch besides the model's inputs.
# The original token at each masked position, [batch, masked].
MLM_LABELS = "mlm_labels"
# For each packed sequence, 1 if its second part does not follow its first, [batch, sequences].
PAIR_LABELS = "pair_labels"
# What positions and labels are padded with.
NO_LABEL = -1

_LABEL_KEYS = (names.MASKED_POSITIONS, MLM_LABELS, names.SEQUENCE_STARTS, PAIR_LABELS)


class _Masked(NamedTuple):
    token_ids: np.ndarray
    positions: np.ndarray
    labels: np.ndarray


class MaskingPipeline(TextPipeline):
    """Pairs and masks each row anew whenever it is read."""

    padding_values = dict.fromkeys(_LABEL_KEYS, NO_LABEL)

    def __init__(self, recipe: PretrainingRecipe, tokenizer: Tokenizer) -> None:
        super().__init__(recipe.data)
        self.settings = recipe.data
        self.pairs = recipe.pairs
        self.tokenizer = tokenizer
        self._pair_makers: dict[str, PairMaker] = {}
        self._stored_labels: dict[tuple[str, str], int] = {}

    def ragged_keys(self, source: Source, training: bool) -> Collection[str]:
        return (*ENCODER_INPUTS, *_LABEL_KEYS, names.UNIFORM_DRAWS)

    def longest(self, source: Source, indices: np.ndarray, training: bool) -> dict[str, int]:
        tokens = super().longest(source, indices, training)[names.MASK]
        masked = max(self._chosen_count(tokens), self._most_stored(source, STORED_MLM_LABELS))
        sequences = self._most_stored(source, STORED_PAIR_LABELS)
        if self.pairs != "none" and not sequences:
            sequences = self.settings.pack
        return {
            **dict.fromkeys(ENCODER_INPUTS, tokens),
            **dict.fromkeys((names.MASKED_POSITIONS, MLM_LABELS, names.UNIFORM_DRAWS), masked),
            **dict.fromkeys((names.SEQUENCE_STARTS, PAIR_LABELS), sequences),
        }

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        rows = source.fetch(indices)
        examples = []
        for number, seed in enumerate(seeds):
            random = np.random.default_rng(seed)
            if self.pairs == "none" or STORED_PAIR_LABELS in rows:
                row = _unpadded(rows, number)
            else:
                row = self._joined(self._pair_maker(source).pairs_of(indices[number], random))
            examples.append(self._make_example(row, random))

        batch = {}
        length = rows[names.MASK].shape[1]
        for key in ENCODER_INPUTS:
            batch[key] = padded([example[key] for example in examples], min_length=length)
        for key in _LABEL_KEYS:
            batch[key] = padded([example[key] for example in examples], value=NO_LABEL)
        masked_count = batch[names.MASKED_POSITIONS].shape[1]
        draws = [np.random.default_rng([*seed, 1]).random(masked_count, np.float32) for seed in seeds]
        batch[names.UNIFORM_DRAWS] = np.array(draws)
        return batch

    def _most_stored(self, source: Source, key: str) -> int:
        """The most labels in a row of a corpus that comes masked and paired. Counting them reads it through."""
        rows, _ = stored_rows(source)
        if (rows.fingerprint, key) not in self._stored_labels:
            self._stored_labels[rows.fingerprint, key] = rows.most_nonzero(key) if rows.has(key) else 0
        return self._stored_labels[rows.fingerprint, key]

    def _chosen_count(self, candidates: int) -> int:
        return max(1, round(self.settings.chosen_share * candidates))

    def _pair_maker(self, source: Source) -> PairMaker:
        if source.fingerprint not in self._pair_makers:
            self._pair_makers[source.fingerprint] = PairMaker(source, self.tokenizer, self.pairs)
        return self._pair_makers[source.fingerprint]

    def _make_example(self, row: Arrays, random: np.random.Generator) -> Arrays:
        stored_mlm_labels = row.get(STORED_MLM_LABELS)
        pair_labels = row.get(STORED_PAIR_LABELS, np.zeros(0, int))
        sequence_starts = np.flatnonzero(pair_labels)

        if stored_mlm_labels is not None and stored_mlm_labels.any():
            positions = np.flatnonzero(stored_mlm_labels)
            masked = _Masked(row[names.TOKEN_IDS], positions, stored_mlm_labels[positions] - 1)
        else:
            masked = self._mask(row[names.TOKEN_IDS], random)
        return {
            names.TOKEN_IDS: masked.token_ids,
            names.TOKEN_TYPES: row[names.TOKEN_TYPES],
            names.MASK: row[names.MASK],
            names.MASKED_POSITIONS: masked.positions,
            MLM_LABELS: masked.labels,
            names.SEQUENCE_STARTS: sequence_starts,
            PAIR_LABELS: pair_labels[sequence_starts] - 1,
        }

    def _joined(self, pairs: list[Pair]) -> Arrays:
        """Pack pairs into a row again, with their labels."""
        token_ids: list[int] = []
        token_types: list[int] = []
        mask: list[int] = []
        labels: list[int] = []
        for number, (first, second, is_altered) in enumerate(pairs, 1):
            joined = self.tokenizer.join(first.tolist(), second.tolist())
            length = len(joined.token_ids)
            token_ids += joined.token_ids
            token_types += joined.token_types
            mask += [number] * length
            labels += [1 + int(is_altered)] + [0] * (length - 1)
        return {
            names.TOKEN_IDS: np.array(token_ids),
            names.TOKEN_TYPES: np.array(token_types),
            names.MASK: np.array(mask),
            STORED_PAIR_LABELS: np.array(labels),
        }

    def _mask(self, token_ids: np.ndarray, random: np.random.Generator) -> _Masked:
        """Choose the tokens to predict. Each becomes the mask token or a random token, or stays."""
        candidates = np.flatnonzero(self._is_text(token_ids))
        count = self._chosen_count(len(candidates))
        positions = np.sort(random.permutation(candidates)[:count])
        labels = token_ids[positions]

        draws = random.random(len(positions))
        random_ids = random.integers(self.tokenizer.size, size=len(positions))
        replacements = np.where(draws > 1 - self.settings.random_share, random_ids, labels)
        replacements = np.where(draws < self.settings.masked_share, self.tokenizer.mask_id, replacements)
        masked_ids = token_ids.copy()
        masked_ids[positions] = replacements
        return _Masked(masked_ids, positions, labels)

    def _is_text(self, token_ids: np.ndarray) -> np.ndarray:
        return (token_ids != self.tokenizer.start_id) & (token_ids != self.tokenizer.end_id)


def _unpadded(rows: Arrays, number: int) -> Arrays:
    """Return the lists of one row of a batch, without their padding."""
    is_token = rows[names.MASK][number] > 0
    return {key: values[number][is_token] for key, values in rows.items() if values.ndim == 2}
