"""Gives each text its embedding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from tf_examples.data.splits import files_in
from tf_examples.data.text.labelled import is_text_table, read_texts
from tf_examples.data.text.rows import in_blocks
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Batch
from tf_examples.tasks.predictor import Guide, Predictor, Serving
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.text.data import TextMetadata
from tf_examples.tasks.shared.text.encoder import check_encoder, encoder_serving, run_encoder, stack_rows, traced_once
from tf_examples.tasks.shared.text.guide import encoder_guide
from tf_examples.tasks.shared.text.inputs import as_texts
from tf_examples.tasks.shared.text.lengths import TRUNCATED
from tf_examples.tasks.text_classification.data import IS_CUT, encode_examples
from tf_examples.tasks.text_features.config import TextFeaturesRecipe


@dataclass(frozen=True)
class FeaturesMetadata(TextMetadata):
    """The tokenizer, and what is done to a text before it: a `prefix` is added, and it may be put into lower case."""

    prefix: str
    lowercase: bool

    def to_json(self) -> dict[str, Any]:
        return {**super().to_json(), "prefix": self.prefix, "lowercase": self.lowercase}


class TextEmbedder(Predictor):
    """Pools an encoder's last block into one vector for each text."""

    def __init__(self, recipe: TextFeaturesRecipe, metadata: FeaturesMetadata, model: keras.Model) -> None:
        super().__init__(model)
        check_encoder(model, recipe, metadata.tokenizer)
        if len(model.output.shape) != 2:
            raise UsageError("model.pooling is empty, and an embedding needs one; try auto, mean or cls")
        self.recipe = recipe
        self.metadata = metadata
        self._traced_outputs = traced_once(self._outputs)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Embed texts.

        Args:
            inputs: Each is a text, a pair of texts, or a dictionary with the columns of a table's row.

        Returns:
            For each input its `text`, its `embedding` as a list of numbers, and whether it was `truncated`.

        Example:
            >>> predictor = tf_examples.load("sentence-transformers/all-MiniLM-L6-v2")
            >>> len(predictor.predict(["A fine film."])[0]["embedding"])
            384
        """
        columns = self.recipe.data.text
        examples = [as_texts(value, position, columns) for position, value in enumerate(require_list(inputs))]
        results = []
        for block in in_blocks(examples, self.recipe.batch_size):
            results += self._predict_batch(block)
        return results

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        return write_rows(self._rows_of_files(paths), output)

    def serving(self) -> Serving:
        return encoder_serving(self._outputs, self.metadata.tokenizer)

    def guide(self) -> Guide:
        outputs = Guide(
            {"embedding": "[batch, width]: each text's vector, pooled and scaled as `predict` gives it."},
            preprocessing={"prefix": self.metadata.prefix, "lowercase": self.metadata.lowercase},
        )
        return encoder_guide(outputs, self.metadata.tokenizer, self.recipe.data.length_limit)

    def _outputs(self, batch: Batch) -> Batch:
        return {"embedding": run_encoder(self.model, batch, training=False)}

    def _predict_batch(self, examples: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
        prepared = [self._prepared(texts) for texts in examples]
        rows = encode_examples(prepared, self.metadata.tokenizer, self.recipe.data.length_limit)
        embeddings = self._traced_outputs(stack_rows(rows))["embedding"].numpy()
        return [
            {"text": "\t".join(texts), "embedding": embedding.tolist(), TRUNCATED: row[IS_CUT]}
            for texts, embedding, row in zip(examples, embeddings, rows, strict=True)
        ]

    def _prepared(self, texts: Sequence[str]) -> list[str]:
        prefixed = [self.metadata.prefix + texts[0], *texts[1:]]
        return [text.lower() for text in prefixed] if self.metadata.lowercase else prefixed

    def _rows_of_files(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        for path in files_in(paths, is_text_table, "text file"):
            for block in in_blocks(read_texts(path, self.recipe.data.text, None), self.recipe.batch_size):
                results = self._predict_batch([example.texts for example in block])
                for example, result in zip(block, results, strict=True):
                    yield {"file": str(path), "line": example.line, **result}
