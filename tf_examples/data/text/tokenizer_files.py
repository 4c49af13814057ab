"""Writes a tokenizer as transformers loads it, so that it marks and numbers a text as this package does."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.data.text.tokenizer import END_OF_TEXT, TOKENIZER_FILE, HuggingFaceTokenizer, Tokenizer
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import write_json, write_text

_CONFIG_FILE = "tokenizer_config.json"
# Each role that transformers knows, and how the tokens that may have it are spelled.
_SPELLINGS = {
    "bos_token": ("[CLS]", "<s>", END_OF_TEXT),
    "eos_token": ("[SEP]", "</s>", END_OF_TEXT),
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "pad_token": ("[PAD]", "<pad>", END_OF_TEXT),
    "unk_token": ("[UNK]", "<unk>"),
    "mask_token": ("[MASK]", "<mask>"),
}
_SAMPLE_TEXTS = ("a", "b")


@dataclass(frozen=True)
class Marks:
    """What is put around a model's texts.

    Attributes:
        start: Whether they begin with the tokenizer's start mark.
        end: Whether they end with its end mark.
        space: Whether the first word has a space before it, by which a byte-level tokenizer knows a word's start.
    """

    start: bool = True
    end: bool = True
    space: bool = False


class TokenizerFiles:
    """A tokenizer on its way into a checkpoint's folder.

    Args:
        tokenizer: A run's tokenizer. It is not changed.
        marks: What the task puts around a text.

    Example:
        >>> TokenizerFiles(tokenizer, Marks()).write(folder, max_length=512, has_token_types=True)
    """

    def __init__(self, tokenizer: Tokenizer, marks: Marks) -> None:
        if not isinstance(tokenizer, HuggingFaceTokenizer):
            raise UsageError("transformers cannot read a Tensor2Tensor vocabulary")
        self._tokenizers = import_extra("tokenizers", "text")
        self._backend = self._tokenizers.Tokenizer.from_str(tokenizer.json)
        self._doubles_separator = tokenizer.doubles_separator
        self._second_type = tokenizer.second_type
        self._marks = marks
        is_byte_level = isinstance(self._backend.pre_tokenizer, self._tokenizers.pre_tokenizers.ByteLevel)
        if marks.space and is_byte_level:
            self._backend.pre_tokenizer.add_prefix_space = True
        self._adds_space = is_byte_level and self._backend.pre_tokenizer.add_prefix_space

    @property
    def special_tokens(self) -> dict[str, str]:
        """The token that has each role, such as `pad_token`, of those roles that the vocabulary has one for."""
        found = {}
        for role, spellings in _SPELLINGS.items():
            known = [spelling for spelling in spellings if self._backend.token_to_id(spelling) is not None]
            if known:
                found[role] = known[0]
        return found

    @property
    def is_unigram(self) -> bool:
        """Whether the vocabulary is SentencePiece's usual kind."""
        return isinstance(self._backend.model, self._tokenizers.models.Unigram)

    def id_of(self, role: str) -> int | None:
        """Return the id of the token that has a role, such as `pad_token`, if any has."""
        token = self.special_tokens.get(role)
        return None if token is None else int(self._backend.token_to_id(token))

    def swap(self, first_id: int, second_id: int) -> None:
        """Have two tokens change ids."""
        swapped = {first_id: second_id, second_id: first_id}
        description = json.loads(self._backend.to_str())
        model = description["model"]
        if self.is_unigram:
            model["vocab"] = [model["vocab"][swapped.get(place, place)] for place in range(len(model["vocab"]))]
            model["unk_id"] = swapped.get(model["unk_id"], model["unk_id"])
        else:
            model["vocab"] = {token: swapped.get(token_id, token_id) for token, token_id in model["vocab"].items()}
        for token in description["added_tokens"]:
            token["id"] = swapped.get(token["id"], token["id"])
        self._backend = self._tokenizers.Tokenizer.from_str(json.dumps(description))

    def write(self, folder: Path, max_length: int, has_token_types: bool, pads_left: bool = False) -> None:
        """Write `tokenizer.json` and `tokenizer_config.json`.

        Args:
            folder: The checkpoint's folder.
            max_length: The number of tokens that a text is cut to, where the caller asks for that.
            has_token_types: Whether the model tells the two texts of a pair apart.
            pads_left: Whether padding comes before a text, as it must for a model that continues it.
        """
        # A checkpoint's own post-processor stays where it is right, since it may also trim the tokens' offsets.
        with_template = self._tokenizers.Tokenizer.from_str(self._backend.to_str())
        with_template.post_processor = self._template()
        is_right = self._marked(self._backend, has_token_types) == self._marked(with_template, has_token_types)
        write_text(folder / TOKENIZER_FILE, (self._backend if is_right else with_template).to_str())

        token_types = ["token_type_ids"] if has_token_types else []
        config = {
            # This class uses tokenizer.json as it is. A family's own class would build its usual tokenizer anew.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": max_length,
            "model_input_names": ["input_ids", *token_types, "attention_mask"],
            "padding_side": "left" if pads_left else "right",
            "clean_up_tokenization_spaces": False,
            **self.special_tokens,
        }
        if self._adds_space:
            # transformers sets the pre-tokenizer by this key.
            config["add_prefix_space"] = True
        write_json(folder / _CONFIG_FILE, config)

    def _template(self) -> Any:
        """The marks of `Tokenizer.join`, or those of them that the task uses."""
        start = [self.special_tokens["cls_token"]] if self._marks.start else []
        end = [self.special_tokens["eos_token"]] if self._marks.end else []
        single = [*start, "$A", *end]
        second = [*(end if self._doubles_separator else []), "$B", *end]
        return self._tokenizers.processors.TemplateProcessing(
            single=single,
            pair=single + [f"{piece}:{self._second_type}" for piece in second],
            special_tokens=[(token, self._backend.token_to_id(token)) for token in dict.fromkeys(start + end)],
        )

    def _marked(self, backend: Any, has_token_types: bool) -> list[list[int]]:
        pair = backend.encode(*_SAMPLE_TEXTS)
        return [backend.encode(_SAMPLE_TEXTS[0]).ids, pair.ids, pair.type_ids if has_token_types else []]
