"""The loss and the scores of an encoder-decoder."""

from __future__ import annotations

from collections.abc import Mapping

import keras
import tensorflow as tf

from tf_examples.models.language import names
from tf_examples.models.layers.encoder_decoder import shift_right
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.text_to_text.config import TextToTextRecipe
from tf_examples.tasks.text_to_text.data import PAIR_NUMBER, TARGET_LABELS, TARGET_MASK, TextToTextData, read_pairs
from tf_examples.tasks.text_to_text.generation import TextGenerator
from tf_examples.tasks.text_to_text.metrics import ROUGE_NAMES, text_metrics
from tf_examples.tasks.text_to_text.readers.pairs import PairOptions

# The name of the loss term, as stored runs have it in metrics.jsonl.
TOKEN_TERM = "words"


class TextToText(Task):
    """Cross-entropy for each target token, given the true tokens before it. Evaluation generates whole texts."""

    lower_is_better: Mapping[str, bool] = dict.fromkeys((*ROUGE_NAMES, "bleu", "f1", "exact_match"), False)
    # The search's tensors grow from step to step.
    compiles_score = False

    def __init__(self, recipe: TextToTextRecipe, data: TextToTextData) -> None:
        self.recipe = recipe
        self.tokenizer = data.metadata.tokenizer
        self.scored_files = data.scored_files
        self.generator = TextGenerator(recipe, data.metadata)

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {TOKEN_TERM: weighted_sum(tf.reduce_sum(batch[TARGET_MASK], axis=1), batch)}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        labels = batch[TARGET_LABELS]
        inputs = {
            names.SOURCE_IDS: batch[names.SOURCE_IDS],
            names.SOURCE_MASK: batch[names.SOURCE_MASK],
            names.TARGET_IDS: shift_right(labels, model.get_layer(names.ENCODER_DECODER).decoder_start_id),
        }
        logits = model(inputs, training=training)
        per_token = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        if training and self.recipe.label_smoothing:
            # The loss against a uniform target exceeds this one by the lead of the label's logit over the mean.
            lead = tf.gather(logits, labels, batch_dims=2) - tf.reduce_mean(logits, axis=-1)
            per_token += self.recipe.label_smoothing * lead
        per_example = tf.reduce_sum(per_token * tf.cast(batch[TARGET_MASK], tf.float32), axis=1)
        return {TOKEN_TERM: weighted_sum(per_example, batch)}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        generated_ids = self.generator.generate(model, batch[names.SOURCE_IDS], batch[names.SOURCE_MASK])
        rows = {"generated_ids": generated_ids, PAIR_NUMBER: batch[PAIR_NUMBER]}
        return Scores(self.losses(model, batch, training=False), rows=rows)

    def metrics(self, totals: Totals) -> dict[str, float]:
        generated = [self.generator.decode(row["generated_ids"]) for row in totals.rows]
        references = self._read_references(totals.rows.column(PAIR_NUMBER).tolist())
        return text_metrics(self.recipe.metric, generated, references)

    def _read_references(self, pair_numbers: list[int]) -> list[list[str]]:
        """References come from the files, because tokenizing and cutting a text may change it."""
        wanted = set(pair_numbers)
        pairs = read_pairs(self.scored_files, PairOptions(self.recipe.data, self.tokenizer))
        references = {number: pair.references for number, pair in enumerate(pairs) if number in wanted}
        return [references[number] for number in pair_numbers]
