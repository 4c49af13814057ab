"""Fills in the masks of new texts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.lines import read_lines
from tf_examples.data.splits import files_in
from tf_examples.data.text.corpus_files import is_text_column_file, texts_in
from tf_examples.data.text.rows import Row
from tf_examples.errors import UsageError
from tf_examples.models.convert.export import MASKED_LM
from tf_examples.models.language import names
from tf_examples.tasks.base import Batch
from tf_examples.tasks.predictor import Guide, Predictor, Serving, TextHead
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.pretraining.data import CorpusMetadata, is_corpus_file
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.text.encoder import (
    ENCODER_INPUTS,
    check_encoder,
    encoder_row,
    encoder_serving,
    run_encoder,
    stack_rows,
    traced_once,
)
from tf_examples.tasks.shared.text.guide import TOKENIZE, encoder_guide
from tf_examples.tasks.shared.text.inputs import bad_input

_INPUT_KEYS = (*ENCODER_INPUTS, names.MASKED_POSITIONS)
# The space before a word belongs to the word's token, so it is hidden too.
_MASK_MARK = re.compile(r" ?(?:\[MASK\]|<mask>)")
_TOP_TOKENS = 5

_MASK_ONE_TOKEN = f"""{TOKENIZE}ids[0, 2] = rules["mask_id"]
inputs = [ids, np.ones_like(ids), np.zeros_like(ids), np.array([[2]], np.int32)]
"""
_SHOW_FILLING = 'print(tokenizer.id_to_token(outputs["logits"][0, 0].argmax()))'


class MaskFiller(Predictor):
    """Names the likeliest tokens for each `[MASK]` or `<mask>` in a text."""

    def __init__(self, recipe: PretrainingRecipe, metadata: CorpusMetadata, model: keras.Model) -> None:
        super().__init__(model)
        check_encoder(model, recipe, metadata.tokenizer)
        self.recipe = recipe
        self.max_length = recipe.data.max_length
        self.tokenizer = metadata.tokenizer
        self._traced_logits = traced_once(self._mlm_logits, _INPUT_KEYS)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Fill in masks.

        Args:
            inputs: Texts, each with at least one `[MASK]` or `<mask>`.

        Returns:
            For each text the `word`, `probability` and `top` words of its first mask, and as `masks` a list with
            those three for every mask.

        Example:
            >>> predictor.predict(["Paris is the [MASK] of France."])[0]["word"]
            'capital'
        """
        rows = []
        for position, text in enumerate(require_list(inputs)):
            if not isinstance(text, str):
                raise bad_input(position, text, "a text")
            rows.append(self._encode(text, f"input {position}"))
        results = []
        for row in rows:
            masks = self._fill(row)
            results.append({**masks[0], "masks": masks})
        return results

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        return write_rows(self._rows_of_files(paths), output)

    def serving(self) -> Serving:
        return encoder_serving(self._mlm_logits, self.tokenizer, _INPUT_KEYS)

    def text_head(self) -> TextHead:
        task = MASKED_LM if self.recipe.pairs == "none" else "pretraining"
        return TextHead(task=task, tokenizer=self.tokenizer, max_length=self.recipe.data.length_limit)

    def guide(self) -> Guide:
        meanings = {
            names.MASKED_POSITIONS: "[batch, masks]: where `preprocessing.mask_id` stands in the ids, counted from 0.",
            "logits": "[batch, masks, vocabulary]: for the token at each of those positions.",
        }
        rules = {"mask_id": self.tokenizer.mask_id}
        outputs = Guide(meanings, preprocessing=rules, prepare=_MASK_ONE_TOKEN, show=_SHOW_FILLING)
        return encoder_guide(outputs, self.tokenizer, self.max_length)

    def _rows_of_files(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        for path in files_in(paths, is_corpus_file, "text file"):
            texts = enumerate(texts_in(path), 1) if is_text_column_file(path) else read_lines(path)
            for line, text in texts:
                if not text.strip():
                    continue
                for mask in self._fill(self._encode(text, f"{path}, line {line}")):
                    yield {"file": str(path), "line": line, **mask}

    def _encode(self, text: str, location: str) -> Row:
        first_part, *later_parts = self.tokenizer.encode(_MASK_MARK.split(text.strip()))
        token_ids = list(first_part)
        for part in later_parts:
            token_ids += [self.tokenizer.mask_id, *part]
        joined = self.tokenizer.join(token_ids)
        if not later_parts or len(joined.token_ids) > self.max_length:
            raise UsageError(f"{location}: expected a [MASK], within data.max_length tokens")
        return encoder_row(joined)

    def _fill(self, row: Row) -> list[dict[str, Any]]:
        """Return the likeliest tokens for each mask of one row."""
        positions = np.flatnonzero(np.equal(row[names.TOKEN_IDS], self.tokenizer.mask_id))
        batch = {**stack_rows([row]), names.MASKED_POSITIONS: positions[None].astype(np.int32)}
        logits = self._traced_logits(batch)["logits"][0]
        best = tf.math.top_k(tf.nn.softmax(logits), _TOP_TOKENS)
        masks = []
        for token_ids, probabilities in zip(best.indices.numpy().tolist(), best.values.numpy().tolist(), strict=True):
            top = [
                {"word": self.tokenizer.decode([token_id]), "probability": probability}
                for token_id, probability in zip(token_ids, probabilities, strict=True)
            ]
            masks.append({**top[0], "top": top})
        return masks

    def _mlm_logits(self, batch: Batch) -> Batch:
        # The model's other heads need these inputs, but the MLM logits do not depend on them.
        positions = batch[names.MASKED_POSITIONS]
        unused_inputs = {
            names.SEQUENCE_STARTS: tf.zeros_like(positions),
            names.UNIFORM_DRAWS: tf.zeros_like(positions, tf.float32),
        }
        outputs = run_encoder(self.model, {**batch, **unused_inputs}, training=False)
        return {"logits": outputs[names.MLM_LOGITS]}
