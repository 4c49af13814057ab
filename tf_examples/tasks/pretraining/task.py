"""Masked words, with next-sentence, sentence-order or replaced-word detection where the model has that head."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data import tfrecords
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.source import Arrays, Source, Splits
from tf_examples.data.splits import files_in
from tf_examples.data.text.corpus import record_rows, text_rows
from tf_examples.data.text.rows import Row, TokenRows
from tf_examples.errors import UsageError
from tf_examples.files import read_json, write_json
from tf_examples.tasks.base import Batch, Context, Scores, Serving, Totals, weighted_sum
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.ranking import area_under_curve, score_histogram
from tf_examples.tasks.shared.text.encoder_task import INPUTS, EncoderTask, encoder_row, run, stacked
from tf_examples.tasks.shared.text.masking import NOTHING, make_examples

_COUNTS_FILE = "word_counts.json"


def _is_corpus(path: Path) -> bool:
    is_text = plain_suffix(path) in (".txt", ".tokens", ".raw") and not path.name.lower().startswith(
        ("readme", "license", "vocab")
    )
    return is_text or tfrecords.is_tfrecord(path)


def _entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return _sum_where(labels, tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(labels, 0), logits))


def _sum_where(labels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.where(labels != NOTHING, tf.cast(values, tf.float32), 0.0), 1)


class Pretraining(EncoderTask):
    recipe: PretrainingRecipe
    _frequencies: np.ndarray | None = None

    def open(self, recipe: Recipe, context: Context) -> Splits:
        def texts(paths: list[Path]) -> Iterator[str]:
            if tfrecords.is_tfrecord(paths[0]):
                raise UsageError(f"{paths[0]} holds ids; name their vocabulary with --set data.tokenizer=vocab.txt")
            return (line.strip() for path in paths for _, line in read_lines(path))

        files = self.start(context, "corpus", _is_corpus, texts)
        train, evaluation = (self.token_rows(paths, self._rows, context, self.recipe.pairs) for paths in files)
        self._frequencies = self._word_counts(train, context)
        return Splits(train, evaluation)

    def _word_counts(self, train: TokenRows | None, context: Context) -> np.ndarray | None:
        """Of the training text, so a run keeps them for later evaluations."""
        if train:
            counts = train.token_counts(self.tokenizer.size) + 1
            counts[[self.tokenizer.special("start"), self.tokenizer.special("end")]] = 1
            return counts
        stored = context.run_folder and context.run_folder / _COUNTS_FILE
        return np.array(read_json(stored)["counts"]) if stored and stored.exists() else None

    def save_assets(self, folder: Path) -> None:
        super().save_assets(folder)
        if self._frequencies is not None:
            write_json(folder / _COUNTS_FILE, {"counts": self._frequencies.tolist()})

    def _rows(self, paths: list[Path]) -> Iterator[Row]:
        if tfrecords.is_tfrecord(paths[0]):
            return record_rows(paths, self.tokenizer.size)
        return text_rows(
            paths, self.tokenizer, self.recipe.data.max_length, self.recipe.pairs != "none", self.recipe.data.pack
        )

    def attach(self, model: keras.Model) -> None:
        super().attach(model)
        if self.recipe.pairs != "none" and "order" not in model.output:
            raise UsageError(f"pairs={self.recipe.pairs}, but {model.name} has no head for sentence pairs")

    def ragged_keys(self, source: Source, training: bool) -> Collection[str]:
        return (*INPUTS, "places", "words", "starts", "order", "draws")

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        rows = source.fetch(indices)
        partners = source.fetch(seeds[:, 0] % len(source)) if self.recipe.pairs == "next_sentence" else rows
        return make_examples(rows, partners, seeds, self.recipe, self.tokenizer)

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        real = {"words": batch["words"] != NOTHING, "order": batch["order"] != NOTHING, "replaced": batch["mask"] > 0}
        return {
            name: weighted_sum(tf.math.count_nonzero(each, 1), batch)
            for name, each in {**real, "teacher": real["words"]}.items()
        }

    def _replaced(self, outputs: Batch, batch: Batch) -> tf.Tensor:
        """1 where the generator put another word, 0 at other tokens, and NOTHING at padding."""
        chosen = tf.one_hot(batch["places"], tf.shape(batch["mask"])[1], dtype=tf.int32)
        differs = chosen * tf.cast(outputs["corrupted_ids"][:, None] != batch["words"][..., None], tf.int32)
        return tf.where(batch["mask"] > 0, tf.reduce_max(differs, 1), NOTHING)

    def _losses(self, outputs: Batch, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        terms = {"words": _entropy(batch["words"], outputs["words"])}
        if self.recipe.pairs != "none":
            terms["order"] = _entropy(batch["order"], outputs["order"])
        if "replaced" in outputs:
            labels = self._replaced(outputs, batch)
            each = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels > 0, tf.float32), outputs["replaced"])
            terms["replaced"] = self.recipe.replaced_weight * _sum_where(labels, each)
        if self.teacher and training:
            terms["teacher"] = _sum_where(
                batch["words"], self.divergence(outputs["words"], batch, lambda found: found["words"])
            )
        return {name: weighted_sum(values, batch) for name, values in terms.items()}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._losses(run(model, batch, training), batch, training)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        outputs, words = run(model, batch, False), batch["words"]
        losses = self._losses(outputs, batch, False)
        sums = {}
        if self._frequencies is not None:
            surprise = -np.log(self._frequencies / self._frequencies.sum()).astype(np.float32)
            sums["unigram"] = _sum_where(words, tf.gather(surprise, tf.maximum(words, 0)))
        for name in losses.keys() & {"words", "order"}:
            sums[f"{name}_right"] = _sum_where(batch[name], tf.argmax(outputs[name], -1, tf.int32) == batch[name])
        sums = (
            {name: weighted_sum(values, batch) for name, values in sums.items()}
            | self.counts(batch)
            | {"entropy": losses["words"]}
        )
        if "replaced" in outputs:
            labels = self._replaced(outputs, batch)
            weights = tf.cast(labels != NOTHING, tf.float32) * batch["weight"][:, None]
            sums["histogram"] = score_histogram(outputs["replaced"], labels > 0, weights)
        return Scores(losses, sums)

    def metrics(self, totals: Totals) -> dict[str, float]:
        """`unigram_loss` is what word frequencies alone score on the same hidden words."""
        sums = totals.sums
        found = {"auc": area_under_curve(sums["histogram"])} if "histogram" in sums else {}
        found |= {
            name: sums[key] / sums["words"]
            for name, key in (("masked_loss", "entropy"), ("unigram_loss", "unigram"), ("accuracy", "words_right"))
            if key in sums
        }
        return found | (
            {"order_accuracy": sums["order_right"] / max(1, sums["order"])} if "order_right" in sums else {}
        )

    def _words(self, model: keras.Model, batch: Batch) -> Batch:
        unused = {"starts": 0 * batch["places"], "draws": tf.zeros_like(batch["places"], tf.float32)}
        return {"logits": run(model, batch | unused, False)["words"]}

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        """Fills in each [MASK] or <mask> of each line."""
        tokenizer, mask = self.tokenizer, self.tokenizer.special("mask")

        def rows() -> Iterator[dict[str, Any]]:
            for path in files_in(inputs, _is_corpus, "text file"):
                for line, text in (item for item in read_lines(path) if item[1].strip()):
                    pieces = tokenizer.encode(re.split(r" ?(?:\[MASK\]|<mask>)", text.strip()))
                    row = encoder_row(*tokenizer.join([token for piece in pieces for token in (mask, *piece)][1:]))
                    if len(pieces) < 2 or len(row["mask"]) > self.recipe.data.max_length:
                        raise UsageError(f"{path}, line {line}: expected a [MASK], within data.max_length tokens")
                    places = np.flatnonzero(np.equal(row["token_ids"], mask))
                    logits = self._words(model, {**stacked([row]), "places": tf.constant(places[None], tf.int32)})[
                        "logits"
                    ]
                    for chances, words in zip(
                        *(each.numpy() for each in tf.math.top_k(tf.nn.softmax(logits[0]), 5)), strict=True
                    ):
                        top = [
                            {"word": tokenizer.decode([int(w)]), "probability": float(p)}
                            for w, p in zip(words, chances, strict=True)
                        ]
                        yield {"file": str(path), "line": line, **top[0], "top": top}

        return write_rows(rows(), output)

    def serving(self, model: keras.Model) -> Serving:
        return self.serving_of(lambda batch: self._words(model, batch), (*INPUTS, "places"))


TASK = Pretraining
