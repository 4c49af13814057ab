"""Turns stored rows into one step's pre-training examples: sentence pairs, then masks."""

from __future__ import annotations

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.data.text.rows import padded
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.tasks.pretraining.config import PretrainingRecipe

NOTHING = -1


def make_examples(
    rows: Arrays, partners: Arrays, seeds: np.ndarray, recipe: PretrainingRecipe, tokenizer: Tokenizer
) -> Arrays:
    """`places` and `words` say what is hidden; `starts` and `order` which sequences were tampered with."""
    made = []
    for number, seed in enumerate(seeds):
        random, (row, partner) = np.random.default_rng(seed), (_unpadded(each, number) for each in (rows, partners))
        given, order = row.pop("given_words", np.zeros(1, int)), row.pop("given_order", None)
        if order is None:
            row, order = _with_pairs(row, partner, recipe.pairs, tokenizer, random)
        if given.any():
            places, ids = np.flatnonzero(given), row["token_ids"]
            words = given[places] - 1
        else:
            places, words, ids = _masked(row["token_ids"], recipe, tokenizer, random)
        made.append(
            {
                **row,
                "token_ids": ids,
                "places": places,
                "words": words,
                "starts": np.flatnonzero(order),
                "order": order[order > 0] - 1,
            }
        )
    batch = {
        key: padded([row[key] for row in made], rows["mask"].shape[1]) for key in ("token_ids", "token_types", "mask")
    }
    batch |= {key: padded([row[key] for row in made], value=NOTHING) for key in ("places", "words", "starts", "order")}
    return {
        **batch,
        "draws": np.array(
            [np.random.default_rng([*seed, 1]).random(batch["places"].shape[1], np.float32) for seed in seeds]
        ),
    }


def _unpadded(rows: Arrays, number: int) -> Arrays:
    return {key: values[number][rows["mask"][number] > 0] for key, values in rows.items() if values.ndim == 2}


def _is_word(ids: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    return (ids != tokenizer.special("start")) & (ids != tokenizer.special("end"))


def _with_pairs(
    row: Arrays, partner: Arrays, kind: str, tokenizer: Tokenizer, random: np.random.Generator
) -> tuple[Arrays, np.ndarray]:
    """Half of the sequences get another text's words as their second part, or their two parts swapped."""
    if kind == "none":
        return row, np.zeros(len(row["mask"]), int)
    columns = []
    for number in np.unique(row["mask"]):
        own = (row["mask"] == number) & _is_word(row["token_ids"], tokenizer)
        first, second = (row["token_ids"][own & (row["token_types"] == part)].tolist() for part in (0, 1))
        if tampered := random.random() < 0.5:
            other = partner["token_ids"][_is_word(partner["token_ids"], tokenizer)][-len(second) :].tolist()
            first, second = (first, other) if kind == "next_sentence" else (second, first)
        ids, types = tokenizer.join(first, second)
        columns.append([ids, types, [number] * len(ids), [1 + tampered, *[0] * (len(ids) - 1)]])
    *joined, order = np.concatenate(columns, axis=1)
    return dict(zip(("token_ids", "token_types", "mask"), joined, strict=True)), order


def _masked(
    ids: np.ndarray, recipe: PretrainingRecipe, tokenizer: Tokenizer, random: np.random.Generator
) -> tuple[np.ndarray, ...]:
    settings, candidates = recipe.data, np.flatnonzero(_is_word(ids, tokenizer))
    places = np.sort(random.permutation(candidates)[: max(1, round(settings.chosen_share * len(candidates)))])
    fates, changed = random.random(len(places)), ids.copy()
    others = np.where(fates > 1 - settings.random_share, random.integers(tokenizer.size, size=len(places)), ids[places])
    changed[places] = np.where(fates < settings.masked_share, tokenizer.special("mask"), others)
    return places, ids[places], changed
