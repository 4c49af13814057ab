"""Writes a text for each text: a translation, or the answer to a SQuAD question. It is scored on what it generates."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.console import warn
from tf_examples.data import tfrecords
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.source import Splits
from tf_examples.data.splits import entries, files_in
from tf_examples.data.text.labelled import read_labelled
from tf_examples.data.text.parallel import language_of, read_parallel
from tf_examples.data.text.rows import Row, in_blocks, padded
from tf_examples.data.text.squad import answer_scores, is_squad_file, read_squad
from tf_examples.data.text.tensor2tensor import record_pairs
from tf_examples.errors import UsageError, import_extra
from tf_examples.tasks.base import Batch, Context, Scores, Serving, Totals, weighted_sum
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.text.search import beam_search
from tf_examples.tasks.shared.text.text_task import TextTask
from tf_examples.tasks.text_to_text.config import TextToTextRecipe

_TABLES = (".csv", ".tsv", ".jsonl")
# A translation may be this many tokens longer than its source.
_EXTRA_LENGTH = 50


class Pair(NamedTuple):
    source: str
    references: list[str]
    group: int


class TextToText(TextTask):
    recipe: TextToTextRecipe
    compiles_score = False

    def _accepts(self, path: Path) -> bool:
        source = (self.recipe.data.source or "en").lower()
        return (
            language_of(path) == source
            or is_squad_file(path)
            or plain_suffix(path) in _TABLES
            or tfrecords.is_tfrecord(path)
        )

    def _pairs(self, paths: Sequence[Path], labelled: bool = True) -> Iterator[Pair]:
        data, first = self.recipe.data, paths[0]
        if is_squad_file(first):
            questions = read_squad(paths, data.skip_bad)
            yield from (
                Pair(f"answer_me: {q.text} context: {q.context}", q.answers or [""], q.article) for q in questions
            )
            return
        if tfrecords.is_tfrecord(first):
            pairs = (
                (self.tokenizer.decode(source), self.tokenizer.decode(target)) for source, target in record_pairs(paths)
            )
        elif plain_suffix(first) in _TABLES:
            rows = read_labelled(paths, [data.source or "source"], data.target or "target", labelled)
            pairs = ((row.texts[0], row.label) for row in rows)
        elif labelled:
            pairs = (pair for pair in read_parallel(paths, data.target or "de"))
        else:
            pairs = ((line.strip(), "") for path in paths for _, line in read_lines(path))
        yield from (Pair(source, [target], number) for number, (source, target) in enumerate(pairs))

    def open(self, recipe: Recipe, context: Context) -> Splits:
        data = self.recipe.data
        if data.dir and not data.tokenizer and Path(data.dir).is_dir():
            data.tokenizer = next((str(path) for path in entries(Path(data.dir)) if path.suffix == ".subwords"), None)

        def texts(paths: list[Path]) -> Iterator[str]:
            if tfrecords.is_tfrecord(paths[0]):
                raise UsageError(f"{paths[0]} holds ids; name their vocabulary with --set data.tokenizer=FILE.subwords")
            return (text for pair in self._pairs(paths) for text in (data.prefix + pair.source, pair.references[0]))

        import_extra("sacrebleu", "text")
        files = self.start(context, "parallel", self._accepts, texts)
        self._scored_files = files[1] or files[0]
        return Splits(*(self.token_rows(paths, self._rows, context) for paths in files))

    def _sources(self, pairs: list[Pair]) -> list[list[int]]:
        data, end = self.recipe.data, self.tokenizer.special("end")
        return [
            [*ids[: data.max_length - 1], end]
            for ids in self.tokenizer.encode([data.prefix + pair.source for pair in pairs])
        ]

    def _rows(self, paths: list[Path]) -> Iterator[Row]:
        data, end, number, cut = self.recipe.data, self.tokenizer.special("end"), 0, 0
        for block in in_blocks(self._pairs(paths)):
            targets = self.tokenizer.encode([pair.references[0] for pair in block])
            for pair, source, whole in zip(block, self._sources(block), targets, strict=True):
                target = [*whole[: data.max_target_length - 1], end]
                masks = {"source_mask": [1] * len(source), "target_mask": [1] * len(target)}
                yield {"source_ids": source, "words": target, **masks, "pair": number, "group": pair.group}
                number, cut = number + 1, cut + (len(source) == data.max_length or len(whole) >= len(target))
        if cut:
            warn(f"{cut:,} of {number:,} pairs were cut at data.max_length or data.max_target_length")

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"words": weighted_sum(tf.reduce_sum(batch["target_mask"], 1), batch)}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        inputs = {key: batch[key] for key in ("source_ids", "source_mask")}
        logits = model({**inputs, "target_ids": tf.pad(batch["words"], [[0, 0], [1, 0]])[:, :-1]}, training=training)
        each = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["words"], logits)
        if training and (smoothing := self.recipe.label_smoothing):
            # The loss against a uniform target differs from this one only by the true word's lead over the mean.
            each += smoothing * (tf.gather(logits, batch["words"], batch_dims=2) - tf.reduce_mean(logits, -1))
        return {"words": weighted_sum(tf.reduce_sum(each * tf.cast(batch["target_mask"], tf.float32), 1), batch)}

    def generate(self, model: keras.Model, ids: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        recipe = self.recipe
        limits = tf.minimum(recipe.data.max_target_length, tf.reduce_sum(mask, 1) + _EXTRA_LENGTH)
        how = (self.tokenizer.special("end"), recipe.beams, recipe.length_penalty)
        return beam_search(model.get_layer("encoder_decoder"), ids, mask, limits, *how)

    def _text(self, words: np.ndarray) -> str:
        ids = [*words.tolist(), end := self.tokenizer.special("end")]
        return self.tokenizer.decode(ids[: ids.index(end)])

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        rows = {"found": self.generate(model, batch["source_ids"], batch["source_mask"]), "pair": batch["pair"]}
        return Scores(self.losses(model, batch, False), rows=rows)

    def metrics(self, totals: Totals) -> dict[str, float]:
        found, references = (
            [self._text(row["found"]) for row in totals.rows],
            self._references(totals.rows.column("pair").tolist()),
        )
        if self.recipe.metric == "f1":
            return answer_scores(found, references)
        return {"bleu": import_extra("sacrebleu", "text").corpus_bleu(found, [[each[0] for each in references]]).score}

    def _references(self, numbers: list[int]) -> list[list[str]]:
        """From the files as they are, not from their tokens."""
        wanted = set(numbers)
        found = {
            number: pair.references for number, pair in enumerate(self._pairs(self._scored_files)) if number in wanted
        }
        return [found[number] for number in numbers]

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        generate = tf.function(
            functools.partial(self.generate, model), [tf.TensorSpec([None, None], tf.int32)] * 2, autograph=False
        )

        def rows() -> Iterator[dict[str, Any]]:
            for path in files_in(inputs, self._accepts, "text file"):
                for block in in_blocks(self._pairs([path], labelled=False), 32):
                    sources = self._sources(block)
                    found = generate(padded(sources), padded([[1] * len(ids) for ids in sources])).numpy()
                    for pair, words in zip(block, found, strict=True):
                        yield {
                            "file": str(path),
                            "source": pair.source,
                            "text": self._text(words) if pair.source else "",
                        }

        return write_rows(rows(), output)

    def serving(self, model: keras.Model) -> Serving:
        """From the tokenizer's ids, with their end mark, to generated ids."""
        signature = [tf.TensorSpec([None, None], tf.int32, name) for name in ("source_ids", "source_mask")]
        example = [np.random.default_rng(0).integers(2, self.tokenizer.size, (2, 5)), np.tri(2, 5, 3, int)]
        return Serving(lambda ids, mask: {"ids": self.generate(model, ids, mask)}, signature, example)


TASK = TextToText
