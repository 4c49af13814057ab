"""A class for each text or pair of texts, or a number where the labels are scores, as in STS-B."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data.classification.labelled import names_by_index
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.source import Splits
from tf_examples.data.splits import files_in
from tf_examples.data.tables.schema import MAX_CLASSES, class_name
from tf_examples.data.text.labelled import Labelled, is_text_table, read_labelled
from tf_examples.data.text.rows import Row, in_blocks
from tf_examples.errors import UsageError, suggest
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import read_settings
from tf_examples.tasks.base import Batch, Context, Scores, Serving, Totals, weighted_sum
from tf_examples.tasks.shared.prediction import top_classes, write_confusion, write_rows
from tf_examples.tasks.shared.text.encoder_task import EncoderTask, encoder_row, run, stacked
from tf_examples.tasks.text_classification.config import TextClassificationRecipe

# Token rows hold whole numbers, so a score is stored in these units.
_SCORE_UNIT = 1e-4


class TextClassification(EncoderTask):
    recipe: TextClassificationRecipe
    # Empty for scores.
    class_names: list[str]

    def restore(self, recipe: Recipe, context: Context) -> None:
        super().restore(recipe, context)
        self.class_names = context.facts.get("class_names", self._checkpoint_classes() or ["0", "1"])

    def _read(self, paths: Sequence[Path], labelled: bool = True) -> Iterator[Labelled]:
        return read_labelled(paths, self.recipe.data.text, self.recipe.data.label, labelled)

    def open(self, recipe: Recipe, context: Context) -> Splits:
        files = self.start(
            context, "labelled", is_text_table, lambda paths: (t for row in self._read(paths) for t in row.texts)
        )
        known = context.facts.get("class_names")
        self.facts["class_names"] = self.class_names = (
            self._find_classes(files[0] or files[1], context) if known is None else known
        )
        return Splits(*(self.token_rows(paths, self._rows, context, self.class_names) for paths in files))

    def _checkpoint_classes(self) -> list[str]:
        names = (
            read_settings(locate(self.recipe.model.weights)).get("id2label", {}) if self.recipe.model.weights else {}
        )
        return [str(names.get(str(number), number)) for number in range(len(names))]

    def _find_classes(self, paths: list[Path], context: Context) -> list[str]:
        if self.recipe.data.labels:
            return names_by_index(read_labels(Path(self.recipe.data.labels)))
        found: dict[str, str] = {}
        for row in self._read(paths):
            found.setdefault(class_name(row.label).casefold(), class_name(row.label))
            if len(found) > MAX_CLASSES:
                raise UsageError(f"{row.path} has over {MAX_CLASSES:,} different labels; see data.label")
        if (
            len(found) > 20
            and all(re.fullmatch(r"-?\d{1,5}([.,]\d+)?", name) for name in found)
            and not all(map(str.isdecimal, found))
        ):
            return []
        stored = self._checkpoint_classes()
        # A fine-tuned checkpoint keeps its own order, for labels that are its names or its indices.
        spellings = {name.casefold() for name in stored} | set(map(str, range(len(stored))))
        if found.keys() <= spellings and (len(found) == len(stored) or not context.training):
            return stored
        if len(found) < 2:
            raise UsageError(f"{paths[0]} has only one label; see data.label")
        return sorted(found.values(), key=lambda name: (len(name) * name.isdecimal(), name))

    def _encoded(self, block: list[Labelled]) -> list[dict[str, Any]]:
        sides = [self.tokenizer.encode(texts) for texts in zip(*(row.texts for row in block), strict=True)]
        room = self.recipe.data.max_length - len(self.tokenizer.join(*[[]] * len(sides))[0])
        rows = []
        for parts in zip(*sides, strict=True):
            # The longer of a pair is cut first.
            second = min(len(parts[1]), max(room // 2, room - len(parts[0]))) if len(parts) > 1 else 0
            rows.append(
                encoder_row(*self.tokenizer.join(parts[0][: room - second], *(part[:second] for part in parts[1:])))
            )
        return rows

    def _rows(self, paths: list[Path]) -> Iterator[Row]:
        names = self.class_names
        numbers = {} if all(map(str.isdecimal, names)) else {str(index): index for index in range(len(names))}
        numbers |= {name.casefold(): index for index, name in enumerate(names)}
        for block in (block for path in paths for block in in_blocks(self._read([path]))):
            for given, row in zip(block, self._encoded(block), strict=True):
                try:
                    label = (
                        numbers[class_name(given.label).casefold()]
                        if names
                        else round(float(given.label.replace(",", ".")) / _SCORE_UNIT)
                    )
                except (KeyError, ValueError, OverflowError):
                    problem = f"unknown label {given.label!r}; {suggest(given.label, names or ['a number'])}"
                    raise UsageError(f"{given.path}, line {given.line}: {problem}") from None
                yield {**row, "y": label}

    def model_arguments(self) -> dict[str, Any]:
        return {**super().model_arguments(), "num_classes": len(self.class_names) or 1}

    def _losses(self, logits: tf.Tensor, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        if not self.class_names:
            return {"loss": weighted_sum((logits[:, 0] - tf.cast(batch["y"], tf.float32) * _SCORE_UNIT) ** 2, batch)}
        terms = {"labels": tf.nn.sparse_softmax_cross_entropy_with_logits(batch["y"], logits)}
        terms |= {"teacher": self.divergence(logits, batch, tf.identity)} if self.teacher and training else {}
        return {name: weighted_sum(values, batch) for name, values in terms.items()}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._losses(run(model, batch, training), batch, training)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        logits = run(model, batch, False)
        found = tf.argmax(logits, 1) if self.class_names else logits[:, 0]
        return Scores(self._losses(logits, batch, False), rows={"found": found, "y": batch["y"]})

    def metrics(self, totals: Totals) -> dict[str, float]:
        found, true = totals.rows.column("found"), totals.rows.column("y")
        if not self.class_names:
            return {"pearson": np.corrcoef(found, true)[0, 1]}
        positives = np.sum(found == 1) + np.sum(true == 1)
        binary = {"f1": 200 * np.sum(found * true) / max(1, positives)} if len(self.class_names) == 2 else {}
        return {"accuracy": np.mean(found == true), **binary}

    def report(self, totals: Totals, folder: Path | None) -> None:
        if folder and 0 < (count := len(self.class_names)) <= 100:
            cells = np.bincount(totals.rows.column("y") * count + totals.rows.column("found"), minlength=count**2)
            write_confusion(folder, self.class_names, cells.reshape(count, count))

    def _outputs(self, model: keras.Model, batch: Batch) -> Batch:
        logits = run(model, batch, False)
        return (
            {"logits": logits, "probabilities": tf.nn.softmax(logits)} if self.class_names else {"score": logits[:, 0]}
        )

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        classify = tf.function(lambda batch: self._outputs(model, batch), reduce_retracing=True, autograph=False)

        def rows() -> Iterator[dict[str, Any]]:
            for path in files_in(inputs, is_text_table, "text file"):
                for block in in_blocks(self._read([path], labelled=False), self.recipe.batch_size):
                    found = classify(stacked(self._encoded(block)))[
                        "probabilities" if self.class_names else "score"
                    ].numpy()
                    for given, values in zip(block, found, strict=True):
                        result = (
                            top_classes(values, self.class_names, 5) if self.class_names else {"score": float(values)}
                        )
                        yield {"file": str(path), "line": given.line, "text": "\t".join(given.texts), **result}

        return write_rows(rows(), output)

    def serving(self, model: keras.Model) -> Serving:
        return self.serving_of(lambda batch: self._outputs(model, batch))


TASK = TextClassification
