"""Recipe fields that the text tasks share."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tf_examples.config.recipe import DataSection, Recipe, Section


class TextData(DataSection):
    """How text is turned into batches of token ids."""

    tokenizer: str | None = None
    """A tokenizer's hub name, folder or file; by default that of `--weights`, or else one learned from the data."""
    vocab_size: Annotated[int, Field(ge=32)] = 30_522
    """The most tokens that a vocabulary learned from the data may have."""
    max_length: Annotated[int, Field(ge=8)] | None = None
    """The most tokens in one row of the model's input, special tokens included; by default all that the model takes."""
    max_batch_tokens: PositiveInt | None = None
    """The most tokens in a batch, padding included, so that a batch of long rows has fewer of them."""
    pad_to: PositiveInt = 1
    """The least length that a batch is padded to, for devices that compile each shape anew."""
    skip_bad: bool = False
    """Whether a SQuAD question whose answer is not at its offset is left out, instead of being an error."""
    earlier_rules: bool = False
    """Whether labels, lengths and unused settings are treated as in release 0.1. It is set for that release's runs."""

    @property
    def length_limit(self) -> int:
        """`max_length`, which is filled in before any data is read."""
        assert self.max_length is not None
        return self.max_length


class Distillation(Section):
    """Learning from the outputs of a teacher model as well as from the labels."""

    teacher: str | None = None
    """A run or a hub checkpoint of the same task, with the same tokenizer."""
    weight: PositiveFloat = 1.0
    """The weight of the teacher's term in the loss."""
    temperature: PositiveFloat = 2.0
    """What the teacher's and the student's logits are divided by, to soften their distributions."""


class TextRecipe(Recipe):
    """The recipe of a task that tokenizes text."""

    data: TextData = Field(default_factory=TextData)
    """Where the text is, and how it is tokenized."""


class EncoderRecipe(TextRecipe):
    """The recipe of a task that trains BERT and its relatives."""

    distillation: Distillation = Field(default_factory=Distillation)
    """The teacher to learn from, if any."""


class GenerationRecipe(Recipe):
    """The recipe of a task that generates text. Each task adds `length_penalty` and `max_new_tokens`."""

    evaluation_keys: ClassVar[tuple[str, ...]] = (
        "beams",
        "length_penalty",
        "early_stopping",
        "min_new_tokens",
        "max_new_tokens",
        "no_repeat_ngram_size",
        "repetition_penalty",
        "use_generation_config",
    )

    beams: PositiveInt = 1
    """How many hypotheses the search keeps for each input; 1 is greedy search."""
    early_stopping: bool | Literal["never"] = False
    """In transformers' search, whether it stops once `beams` texts have ended, once no better one is likely (false),
    or once none is possible (`never`)."""
    min_new_tokens: NonNegativeInt = 0
    """A generated text has at least this many tokens before its end mark."""
    no_repeat_ngram_size: NonNegativeInt = 0
    """Above 0, no run of this many tokens comes twice in a generated text."""
    repetition_penalty: PositiveFloat = 1.0
    """Above 1, the factor by which the scores of the tokens that a text already has are made worse."""
    use_generation_config: bool = True
    """Whether the generation settings of `--weights` replace those that you have not set."""
