"""Classifies or scores new texts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.splits import files_in
from tf_examples.data.text.labelled import is_text_table, read_texts
from tf_examples.data.text.rows import in_blocks
from tf_examples.tasks.base import Batch
from tf_examples.tasks.predictor import Guide, Predictor, Serving, TextHead
from tf_examples.tasks.shared import guides
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.prediction import top_classes, write_rows
from tf_examples.tasks.shared.text.encoder import check_encoder, encoder_serving, run_encoder, stack_rows, traced_once
from tf_examples.tasks.shared.text.guide import encoder_guide
from tf_examples.tasks.shared.text.inputs import as_texts
from tf_examples.tasks.shared.text.lengths import TRUNCATED
from tf_examples.tasks.text_classification.config import TextClassificationRecipe
from tf_examples.tasks.text_classification.data import IS_CUT, ClassificationMetadata, encode_examples

_TOP_CLASSES = 5
# Of several labels, a text is given those whose probability is above this.
_THRESHOLD = 0.5


class TextClassifier(Predictor):
    """Gives each text, or pair of texts, its class or its score."""

    def __init__(self, recipe: TextClassificationRecipe, metadata: ClassificationMetadata, model: keras.Model) -> None:
        super().__init__(model)
        check_encoder(model, recipe, metadata.tokenizer)
        self.recipe = recipe
        self.metadata = metadata
        self._traced_outputs = traced_once(self._outputs)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Classify texts.

        Args:
            inputs: Each is a text, a pair of texts, or a dictionary with the columns of a table's row.

        Returns:
            For each input its `text`, and the `label`, `index`, `probability` and `top` classes, or else a `score`.
            With several labels it has the `labels` that are likelier than not, which `label` joins, and `top`.
            `truncated` says whether the text was cut.

        Example:
            >>> predictor.predict(["A fine film.", ("Is it red?", "It is red.")])[0]["label"]
            'positive'
        """
        examples = [self._texts_of(value, position) for position, value in enumerate(require_list(inputs))]
        results = []
        for block in in_blocks(examples, self.recipe.batch_size):
            results += self._predict_batch(block)
        return results

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        return write_rows(self._rows_of_files(paths), output)

    def serving(self) -> Serving:
        return encoder_serving(self._outputs, self.metadata.tokenizer)

    def text_head(self) -> TextHead:
        if self.metadata.is_regression:
            problem_type = "regression"
        elif self.metadata.classes.multi_label:
            problem_type = "multi_label_classification"
        else:
            problem_type = "single_label_classification"
        return TextHead(
            task="classification",
            tokenizer=self.metadata.tokenizer,
            max_length=self.recipe.data.length_limit,
            class_names=self.metadata.class_names or ["score"],
            config={"problem_type": problem_type},
        )

    def guide(self) -> Guide:
        if self.metadata.is_regression:
            outputs = Guide({"score": "[batch]: the model's number for each text or pair."})
        else:
            several = self.metadata.classes.multi_label
            show = guides.SHOW_LIKELY_CLASSES if several else guides.SHOW_BEST_CLASS
            outputs = Guide(guides.class_meanings(several=several), self.metadata.class_names, show=show)
        return encoder_guide(outputs, self.metadata.tokenizer, self.recipe.data.length_limit)

    def _outputs(self, batch: Batch) -> Batch:
        logits = run_encoder(self.model, batch, training=False)
        if self.metadata.is_regression:
            return {"score": logits[:, 0]}
        if self.metadata.classes.multi_label:
            return {"logits": logits, "probabilities": tf.sigmoid(logits)}
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    def _predict_batch(self, examples: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
        rows = encode_examples(examples, self.metadata.tokenizer, self.recipe.data.length_limit)
        outputs = self._traced_outputs(stack_rows(rows))
        if self.metadata.is_regression:
            results = [{"score": score} for score in outputs["score"].numpy().tolist()]
        else:
            results = [self._describe(row) for row in outputs["probabilities"].numpy()]
        return [
            {"text": "\t".join(texts), **result, TRUNCATED: row[IS_CUT]}
            for texts, result, row in zip(examples, results, rows, strict=True)
        ]

    def _describe(self, probabilities: np.ndarray) -> dict[str, Any]:
        class_names = self.metadata.class_names
        if not self.metadata.classes.multi_label:
            return top_classes(probabilities, class_names, _TOP_CLASSES)
        labels = [class_names[index] for index in np.flatnonzero(probabilities > _THRESHOLD)]
        top = top_classes(probabilities, class_names, max(_TOP_CLASSES, len(labels)))["top"]
        return {"label": "; ".join(labels), "labels": labels, "top": top}

    def _rows_of_files(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        for path in files_in(paths, is_text_table, "text file"):
            settings = self.metadata.settings_for([path], self.recipe.data)
            examples = read_texts(path, settings.text, settings.label)
            for block in in_blocks(examples, self.recipe.batch_size):
                results = self._predict_batch([example.texts for example in block])
                for example, result in zip(block, results, strict=True):
                    yield {"file": str(path), "line": example.line, **result}

    def _texts_of(self, value: Any, position: int) -> list[str]:
        settings = self.recipe.data
        return as_texts(value, position, settings.text, settings.label, self.metadata.text_column)
