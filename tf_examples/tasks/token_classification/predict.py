"""Tags the words of new texts, and finds their entities."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.splits import files_in
from tf_examples.data.text.rows import in_blocks
from tf_examples.data.text.tokenizer_files import Marks
from tf_examples.tasks.base import Batch
from tf_examples.tasks.predictor import Guide, Predictor, Serving, TextHead
from tf_examples.tasks.shared import guides
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.text.encoder import check_encoder, encoder_serving, run_encoder, stack_rows, traced_once
from tf_examples.tasks.shared.text.guide import encoder_guide
from tf_examples.tasks.token_classification.config import TokenClassificationRecipe
from tf_examples.tasks.token_classification.data import TaggingMetadata
from tf_examples.tasks.token_classification.inputs import WordsOfText, as_words, read_inputs
from tf_examples.tasks.token_classification.readers.sentences import is_tagged_text
from tf_examples.tasks.token_classification.tags import Entity, find_entities, in_usual_scheme
from tf_examples.tasks.token_classification.windows import Window, make_windows

_SHOW_TAGS = """
for piece, index in zip(pieces, outputs["probabilities"][0, 1:].argmax(-1)):
    print(tokenizer.id_to_token(piece), description["class_names"][index])
"""


class Tagger(Predictor):
    """Gives each word of a text its tag, however long the text is."""

    def __init__(self, recipe: TokenClassificationRecipe, metadata: TaggingMetadata, model: keras.Model) -> None:
        super().__init__(model)
        check_encoder(model, recipe, metadata.tokenizer)
        self.recipe = recipe
        self.metadata = metadata
        self._usual_tags = in_usual_scheme(metadata.class_names)
        self._traced_outputs = traced_once(self._outputs)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Tag texts.

        Args:
            inputs: Each is a text, a list of words, or a dictionary with `text` or `tokens`.

        Returns:
            For each input its `text`, its `words`, their `tags`, and the `entities`. An entity has a `label`, its
            `text`, the `start` and the `end` of that in the input's text, and its words' mean `probability`. Where the
            tags are not those of entities, each word is one. `label` sums the entities up in one line.

        Example:
            >>> predictor.predict(["Angela Merkel visited Paris."])[0]["entities"][0]
            {'label': 'PER', 'text': 'Angela Merkel', 'start': 0, 'end': 13, 'probability': 0.9994}
        """
        texts = [as_words(value, position, self.recipe.data) for position, value in enumerate(require_list(inputs))]
        results = []
        for block in in_blocks(texts, self.recipe.batch_size):
            results += self._predict_block(block)
        return results

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        return write_rows(self._rows_of_files(paths), output)

    def serving(self) -> Serving:
        return encoder_serving(self._outputs, self.metadata.tokenizer)

    def text_head(self) -> TextHead:
        return TextHead(
            task="token_classification",
            tokenizer=self.metadata.tokenizer,
            max_length=self.recipe.data.length_limit,
            marks=Marks(space=True),
            class_names=self.metadata.class_names,
        )

    def guide(self) -> Guide:
        meanings = guides.class_meanings("batch, length")
        meanings["probabilities"] += " A word has the tag of its first token. Those of other tokens mean nothing."
        outputs = Guide(meanings, self.metadata.class_names, show=_SHOW_TAGS)
        return encoder_guide(outputs, self.metadata.tokenizer, self.recipe.data.length_limit)

    def _outputs(self, batch: Batch) -> Batch:
        logits = run_encoder(self.model, batch, training=False)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    def _rows_of_files(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        for path in files_in(paths, is_tagged_text, "text file"):
            numbered_texts = read_inputs(path, self.recipe.data, self.metadata.class_names)
            for block in in_blocks(numbered_texts, self.recipe.batch_size):
                results = self._predict_block([text for _, text in block])
                for (line, _), result in zip(block, results, strict=True):
                    yield {"file": str(path), "line": line, **result}

    def _predict_block(self, texts: Sequence[WordsOfText]) -> list[dict[str, Any]]:
        # For each text, [words, tags].
        probabilities = [np.zeros((len(text.spans), len(self.metadata.class_names))) for text in texts]
        for block in in_blocks(self._numbered_windows(texts), self.recipe.batch_size):
            outputs = self._traced_outputs(stack_rows([window.inputs for _, window in block]))
            for (number, window), row in zip(block, outputs["probabilities"].numpy(), strict=True):
                probabilities[number][window.words] = row[window.positions]
        return [self._describe(text, found) for text, found in zip(texts, probabilities, strict=True)]

    def _numbered_windows(self, texts: Sequence[WordsOfText]) -> Iterator[tuple[int, Window]]:
        for number, text in enumerate(texts):
            for window in make_windows(text.words, self.metadata.tokenizer, self.recipe.data.length_limit):
                yield number, window

    def _describe(self, text: WordsOfText, probabilities: np.ndarray) -> dict[str, Any]:
        indices = probabilities.argmax(axis=1)
        tags = [self.metadata.class_names[index] for index in indices]
        if self._usual_tags is None:
            found = [Entity(tag, word, word) for word, tag in enumerate(tags)]
        else:
            found = find_entities([self._usual_tags[index] for index in indices])
        entities = []
        for entity in found:
            start = text.spans[entity.first][0]
            end = text.spans[entity.last][1]
            probability = probabilities[entity.first : entity.last + 1].max(axis=1).mean()
            place = {"text": text.text[start:end], "start": start, "end": end}
            entities.append({"label": entity.type, **place, "probability": float(f"{probability:.6g}")})
        # predictions.csv has no lists, and so would otherwise have no answer.
        label = "; ".join(f"{entity['text']} ({entity['label']})" for entity in entities)
        return {"text": text.text, "label": label, "entities": entities, "words": text.words, "tags": tags}
