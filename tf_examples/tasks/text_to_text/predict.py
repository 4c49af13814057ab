"""Writes a text for each new source."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.splits import files_in
from tf_examples.data.text.rows import in_blocks, padded
from tf_examples.data.text.tokenizer_files import Marks
from tf_examples.models.language import names
from tf_examples.tasks.predictor import Guide, Predictor, Serving, TextHead
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.text.guide import MASK, SHOW_GENERATED_TEXT, TOKENIZE_WITH_MASK, text_guide
from tf_examples.tasks.shared.text.inputs import as_question, bad_input
from tf_examples.tasks.shared.text.lengths import TRUNCATED
from tf_examples.tasks.text_to_text.checkpoint_settings import generation_config
from tf_examples.tasks.text_to_text.config import TextToTextRecipe
from tf_examples.tasks.text_to_text.data import PairMetadata, encode_sources, is_pair_file, read_pairs
from tf_examples.tasks.text_to_text.generation import TextGenerator, check_model
from tf_examples.tasks.text_to_text.readers.pairs import PairOptions
from tf_examples.tasks.text_to_text.readers.squad import question_prompt

_BATCH_SIZE = 32
_SIGNATURE = (
    tf.TensorSpec([None, None], tf.int32, names.SOURCE_IDS),
    tf.TensorSpec([None, None], tf.int32, names.SOURCE_MASK),
)

_MEANINGS = {
    names.SOURCE_IDS: "[batch, length] ids from the file `preprocessing.tokenizer`: `before`, the ids of `prefix` and "
    "the text, and `after`. All of that has at most `max_length` ids. After training on SQuAD, the text is "
    "`answer_me: QUESTION context: PASSAGE`.",
    names.SOURCE_MASK: MASK,
    "ids": "[batch, steps]: the generated tokens. A text ends before its first `preprocessing.end_id`.",
}


class TextWriter(Predictor):
    """Generates a text for each source."""

    def __init__(self, recipe: TextToTextRecipe, metadata: PairMetadata, model: keras.Model) -> None:
        super().__init__(model)
        check_model(model, recipe, metadata.tokenizer)
        self.settings = recipe.data
        self.tokenizer = metadata.tokenizer
        self.generator = TextGenerator(recipe, metadata)
        self._traced_generate = tf.function(self._generate, input_signature=_SIGNATURE, autograph=False)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Generate texts.

        Args:
            inputs: Source texts. For a model that was trained on SQuAD, an input may also be `(question, context)`,
                or a dictionary with those two keys.

        Returns:
            For each input its `source` and the generated `text`. An empty source gives an empty text.
            `truncated` says whether the source was cut, and `unfinished` whether the text was stopped at its limit.

        Example:
            >>> predictor.predict(["A dog runs."])[0]["text"]
            'Ein Hund rennt.'
        """
        sources = [_source_of(value, position) for position, value in enumerate(require_list(inputs))]
        return list(self._results(sources))

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        return write_rows(self._rows_of_files(paths), output)

    def serving(self) -> Serving:
        """The export takes the tokenizer's ids, with their end mark, and gives the generated `ids`."""
        vocab_size = min(self.tokenizer.size, self.model.get_layer(names.ENCODER_DECODER).vocab_size)
        source_ids = np.random.default_rng(0).integers(2, vocab_size, (2, 5))
        # The first row ends in padding.
        source_mask = np.tri(2, 5, 3, int)
        return Serving(self._generate, list(_SIGNATURE), [source_ids, source_mask])

    def text_head(self) -> TextHead:
        recipe = self.generator.recipe
        # Its pipelines are where transformers keeps a prefix.
        prefix = {"task_specific_params": {recipe.task: {"prefix": self.settings.prefix}}}
        return TextHead(
            task="text_to_text",
            tokenizer=self.tokenizer,
            max_length=self.settings.length_limit,
            marks=Marks(start=self.settings.start_mark),
            config=prefix if self.settings.prefix else {},
            generation=generation_config(recipe, self.tokenizer.end_id),
        )

    def guide(self) -> Guide:
        rules = {
            "prefix": self.settings.prefix,
            "before": [self.tokenizer.start_id] if self.settings.start_mark else [],
            "after": [self.tokenizer.end_id],
            "max_length": self.settings.length_limit,
            "end_id": self.tokenizer.end_id,
        }
        guide = Guide(_MEANINGS, preprocessing=rules, prepare=TOKENIZE_WITH_MASK, show=SHOW_GENERATED_TEXT)
        return text_guide(guide, self.tokenizer)

    def _generate(self, source_ids: tf.Tensor, source_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"ids": self.generator.generate(self.model, source_ids, source_mask)}

    def _results(self, sources: Iterable[str]) -> Iterator[dict[str, Any]]:
        for block in in_blocks(sources, _BATCH_SIZE):
            encoded, are_cut = encode_sources(block, self.tokenizer, self.settings)
            masks = [[1] * len(token_ids) for token_ids in encoded]
            generated = self._traced_generate(padded(encoded), padded(masks))["ids"].numpy()
            for row, source in enumerate(block):
                yield {
                    "source": source,
                    "text": self.generator.decode(generated[row]) if source else "",
                    TRUNCATED: are_cut[row],
                    "unfinished": bool(source) and self.generator.reached_limit(generated[row], len(encoded[row])),
                }

    def _rows_of_files(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        options = PairOptions(self.settings, self.tokenizer, with_targets=False)
        for path in files_in(paths, functools.partial(is_pair_file, self.settings), "text file"):
            sources = (pair.source for pair in read_pairs([path], options))
            for result in self._results(sources):
                yield {"file": str(path), **result}


def _source_of(value: Any, position: int) -> str:
    if isinstance(value, str):
        return value.strip()
    question = as_question(value, position)
    if question is None:
        raise bad_input(position, value, "a text, (question, context), or a dictionary with those two keys")
    return question_prompt(question)
