"""Tells the user of an exported text model how a text becomes its inputs."""

from __future__ import annotations

import dataclasses
from typing import Any

from tf_examples.data.text.subwords import SUBWORDS_FILE, Subwords
from tf_examples.data.text.tokenizer import TOKENIZER_FILE, Tokenizer
from tf_examples.models.language import names
from tf_examples.tasks.predictor import Guide

MASK = "[batch, length]: 1 at a token, and 0 at the padding after a shorter text."

OPEN_TOKENIZER = """
from tokenizers import Tokenizer
rules = description["preprocessing"]
tokenizer = Tokenizer.from_file(rules["tokenizer"])
tokenizer.encode_special_tokens = True  # a text that spells a special token stays text
"""
TOKENIZE = f"""{OPEN_TOKENIZER}text = rules["prefix"] + "A text of your own."
pieces = tokenizer.encode(text.lower() if rules["lowercase"] else text, add_special_tokens=False).ids
pieces = pieces[: rules["max_length"] - len(rules["before"] + rules["after"])]
ids = np.array([rules["before"] + pieces + rules["after"]], np.int32)
"""
TOKENIZE_WITH_MASK = TOKENIZE + "inputs = [ids, np.ones_like(ids)]\n"
SHOW_GENERATED_TEXT = """
generated = outputs["ids"][0].tolist() + [rules["end_id"]]
print(tokenizer.decode(generated[: generated.index(rules["end_id"])]))
"""

_ENCODER_MEANINGS = {
    names.TOKEN_IDS: "[batch, length] ids from the file `preprocessing.tokenizer`. One text is `before`, its ids and "
    "`after`, and a pair has `between` between its texts. All of that has at most `max_length` ids.",
    names.MASK: MASK,
    names.TOKEN_TYPES: "[batch, length]: 0, and in a pair `second_type` from after the first id of `between`.",
}
_TOKENIZE_FOR_ENCODER = TOKENIZE + "inputs = [ids, np.ones_like(ids), np.zeros_like(ids)]\n"


def text_guide(guide: Guide, tokenizer: Tokenizer) -> Guide:
    """Name the tokenizer's file in a guide. Its `preprocessing` has the ids `before` and `after`, and `max_length`."""
    rules = {"tokenizer": TOKENIZER_FILE, "prefix": "", "lowercase": False, **guide.preprocessing}
    if isinstance(tokenizer, Subwords):
        # The `tokenizers` library does not read Tensor2Tensor's vocabulary, so the scripts take and show ids.
        return dataclasses.replace(guide, preprocessing={**rules, "tokenizer": SUBWORDS_FILE}, prepare="", show="")
    return dataclasses.replace(guide, preprocessing=rules)


def encoder_guide(guide: Guide, tokenizer: Tokenizer, max_length: int) -> Guide:
    """Add an encoder's inputs to a guide to its outputs. Unless that has a script of its own, one text is read."""
    rules: dict[str, Any] = {
        "before": [tokenizer.start_id],
        "between": [tokenizer.end_id] * (1 + tokenizer.doubles_separator),
        "after": [tokenizer.end_id],
        "second_type": tokenizer.second_type,
        "max_length": max_length,
    }
    with_inputs = dataclasses.replace(
        guide,
        meanings={**_ENCODER_MEANINGS, **guide.meanings},
        preprocessing={**rules, **guide.preprocessing},
        prepare=guide.prepare or _TOKENIZE_FOR_ENCODER,
    )
    return text_guide(with_inputs, tokenizer)
