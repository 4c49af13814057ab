"""Continues texts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.order import LengthOrder
from tf_examples.data.splits import files_in
from tf_examples.data.text.rows import in_blocks, padded
from tf_examples.data.text.tokenizer import END_OF_TEXT
from tf_examples.data.text.tokenizer_files import Marks
from tf_examples.errors import UsageError
from tf_examples.models.language import names
from tf_examples.tasks.language_modeling.config import LanguageModelingRecipe
from tf_examples.tasks.language_modeling.data import DocumentMetadata
from tf_examples.tasks.language_modeling.documents import is_document_file, read_texts
from tf_examples.tasks.language_modeling.generation import continue_prompts, generation_config
from tf_examples.tasks.predictor import Guide, Predictor, Serving, TextHead
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.prediction import write_rows
from tf_examples.tasks.shared.text.guide import MASK, SHOW_GENERATED_TEXT, TOKENIZE_WITH_MASK, text_guide
from tf_examples.tasks.shared.text.inputs import bad_input
from tf_examples.tasks.shared.text.lengths import TRUNCATED

_BATCH_SIZE = 32
# A batch of long prompts has fewer of them, so that its cache holds no more tokens than this.
_CACHED_TOKENS = 8192

_MEANINGS = {
    names.TOKEN_IDS: "[batch, length]: a prompt's ids from the file `preprocessing.tokenizer`, at most `max_length`.",
    names.MASK: MASK,
    names.UNIFORM_DRAWS: "[batch, new tokens]: uniform random numbers in [0, 1), by which the tokens are sampled.",
    "ids": "[batch, steps]: the tokens after the prompt. A text ends before its first `preprocessing.end_id`.",
    "logits": "[batch, vocabulary]: for the first token after the prompt.",
}


class TextContinuer(Predictor):
    """Continues each prompt, in the way that the recipe says."""

    def __init__(self, recipe: LanguageModelingRecipe, metadata: DocumentMetadata, model: keras.Model) -> None:
        super().__init__(model)
        self.recipe = recipe
        self.tokenizer = metadata.tokenizer
        self.end_id = metadata.end_id
        context = model.get_layer(names.POSITIONS).input_dim
        self._prompt_limit = context - recipe.max_new_tokens
        if self._prompt_limit < 1:
            raise UsageError(
                f"max_new_tokens={recipe.max_new_tokens} leaves a prompt no room in the model's {context:,} positions"
            )
        self._signature = [tf.TensorSpec([None, None], tf.int32, name) for name in (names.TOKEN_IDS, names.MASK)]
        if self.recipe.samples:
            self._signature.append(tf.TensorSpec([None, recipe.max_new_tokens], tf.float32, names.UNIFORM_DRAWS))
        self._traced_generate = tf.function(self._generate, input_signature=self._signature, autograph=False)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Continue texts.

        Args:
            inputs: The prompts. With sampling, a result follows from the recipe's `seed` and the place in this list.

        Returns:
            For each input its `prompt`, and the `text` that follows it. A blank prompt gives an empty text.
            `truncated` says whether the prompt's start was cut, and `unfinished` whether the text was stopped at
            `max_new_tokens`.

        Example:
            >>> result = predictor.predict(["The capital of France"])[0]
            >>> print(result["prompt"] + result["text"])
        """
        prompts = require_list(inputs)
        for position, prompt in enumerate(prompts):
            if not isinstance(prompt, str):
                raise bad_input(position, prompt, "a text")
        return list(self._results(prompts, first_number=0))

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        return write_rows(self._rows_of_files(paths), output)

    def serving(self) -> Serving:
        """The export takes the tokenizer's ids, and gives what `continue_prompts` gives."""
        length = min(5, self._prompt_limit)
        token_ids = np.random.default_rng(0).integers(0, self.tokenizer.size, (2, length))
        # The first row ends in padding.
        example = [token_ids, np.tri(2, length, max(0, length - 2), int)]
        if self.recipe.samples:
            example.append(self._draws([0, 1]))
        return Serving(self._generate_for_export, self._signature, example)

    def text_head(self) -> TextHead:
        return TextHead(
            task="language_modeling",
            tokenizer=self.tokenizer,
            max_length=self.model.get_layer(names.POSITIONS).input_dim,
            marks=Marks(start=False, end=False),
            config={"eos_token_id": self.end_id},
            generation=generation_config(self.recipe),
        )

    def guide(self) -> Guide:
        rules = {"before": [], "after": [], "max_length": self._prompt_limit, "end_id": self.end_id}
        prepare = TOKENIZE_WITH_MASK
        if self.recipe.samples:
            prepare += f"inputs.append(np.random.default_rng().random([1, {self.recipe.max_new_tokens}], np.float32))"
        guide = Guide(_MEANINGS, preprocessing=rules, prepare=prepare, show=SHOW_GENERATED_TEXT)
        return text_guide(guide, self.tokenizer)

    def _generate(self, token_ids: tf.Tensor, mask: tf.Tensor, draws: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        return continue_prompts(self.model, token_ids, mask, self.recipe, self.end_id, draws)

    def _generate_for_export(
        self, token_ids: tf.Tensor, mask: tf.Tensor, draws: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        return continue_prompts(self.model, token_ids, mask, self.recipe, self.end_id, draws, for_export=True)

    def _rows_of_files(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        count = 0
        for path in files_in(paths, is_document_file, "text file"):
            for result in self._results(read_texts(path, self.recipe.data.text), first_number=count):
                count += 1
                yield {"file": str(path), **result}

    def _results(self, prompts: Iterable[str], first_number: int) -> Iterator[dict[str, Any]]:
        for block in in_blocks(enumerate(prompts, first_number)):
            encoded = {number: self._encode(prompt) for number, prompt in block}
            kept = {number: token_ids[-self._prompt_limit :] for number, token_ids in encoded.items() if token_ids}
            generated = self._new_ids(kept)
            for number, prompt in block:
                new_ids = generated.get(number, [])
                yield {
                    "prompt": prompt,
                    "text": self._text_after(kept.get(number, []), new_ids),
                    TRUNCATED: len(encoded[number]) > self._prompt_limit,
                    "unfinished": len(new_ids) == self.recipe.max_new_tokens,
                }

    def _encode(self, prompt: str) -> list[int]:
        if not prompt.strip():
            return []
        token_ids, *later_documents = self.tokenizer.encode(prompt.split(END_OF_TEXT))
        for document in later_documents:
            token_ids += [self.end_id, *document]
        return token_ids

    def _new_ids(self, prompts: dict[int, list[int]]) -> dict[int, list[int]]:
        """Return, under each prompt's number, the ids that follow it before any end mark."""
        new_ids = {}
        for numbers in self._batches(prompts):
            batch = [prompts[number] for number in numbers]
            arguments = [padded(batch), padded([[1] * len(token_ids) for token_ids in batch])]
            if self.recipe.samples:
                arguments.append(self._draws(numbers))
            generated = self._traced_generate(*arguments)["ids"].numpy().tolist()
            for number, row in zip(numbers, generated, strict=True):
                new_ids[number] = row[: row.index(self.end_id)] if self.end_id in row else row
        return new_ids

    def _batches(self, prompts: dict[int, list[int]]) -> Iterator[list[int]]:
        """Yield the numbers of prompts of similar length."""
        numbers = np.array(list(prompts), int)
        lengths = np.array([len(token_ids) for token_ids in prompts.values()], int) + self.recipe.max_new_tokens
        batch_size = self.recipe.eval_batch_size or _BATCH_SIZE
        order = LengthOrder(lengths, batch_size, seed=0, budget=max(1, _CACHED_TOKENS // self.recipe.beams))
        for step in range(order.steps_per_epoch):
            yield numbers[order.examples(step)].tolist()

    def _draws(self, numbers: Sequence[int]) -> np.ndarray:
        """Each prompt has random numbers of its own, so that its text does not depend on its batch."""
        generators = [np.random.default_rng([self.recipe.seed, number]) for number in numbers]
        return np.stack([generator.random(self.recipe.max_new_tokens, np.float32) for generator in generators])

    def _text_after(self, prompt_ids: list[int], new_ids: list[int]) -> str:
        """Some tokenizers drop the space at the start of a text, so the new tokens are decoded in their place."""
        before = self.tokenizer.decode_exactly(prompt_ids)
        return self.tokenizer.decode_exactly(prompt_ids + new_ids)[len(before) :]
