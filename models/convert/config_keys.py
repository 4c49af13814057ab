"""What a family makes of each key of a checkpoint's `config.json`. A key that it does not declare is refused."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .locate import Source, WeightsError, locate
from .tensors import read_settings

# The task of a checkpoint that has no head.
NO_HEAD = "features"

# Keys that transformers may write for any model, and that do not affect what the model computes.
_NOTES = frozenset({
    # Where the checkpoint came from, and how it was initialized and trained.
    "transformers_version", "name_or_path", "finetuning_task", "task_specific_params",
    "initializer_range", "initializer_factor", "gradient_checkpointing",
    # How transformers runs the model, and what it returns beside the outputs.
    "dtype", "torch_dtype", "use_bfloat16", "torchscript", "tf_legacy_loss", "use_cache", "chunk_size_feed_forward",
    "attn_implementation", "return_dict", "output_past", "output_attentions", "output_hidden_states",
    # The classes and the tokenizer, which a task reads.
    "id2label", "label2id", "num_labels", "tokenizer_class",
})  # fmt: skip
# Keys that every family supports only when they are empty.
_EMPTY: dict[str, tuple[Any, ...]] = {"pruned_heads": ({},), "tie_encoder_decoder": (False,)}


@dataclass(frozen=True, kw_only=True)
class ConfigKeys:
    """The keys of `config.json` in one family's checkpoints.

    A key that is null, or that starts with an underscore, says nothing. Any other must be named here.

    Attributes:
        model_type: The value of `model_type`.
        other_model_types: Other values, under which the same architecture is published.
        arguments: The keys that are honoured: for each argument of the constructor, its key.
        defaults: By key, what transformers assumes when the key is absent, where the constructor assumes otherwise.
        supported: By key, the only values that are supported. The first is the usual one. The key may also be honoured.
        read_elsewhere: The keys that the family's own code, or its task, reads and honours.
        harmless: The keys that do not affect the mathematics, beside those that no family minds.
        heads: For each class that `architectures` may name, the task of its head. Any other class is refused.
        file: The settings file, where it is another than `config.json`.

    Example:
        >>> keys = ConfigKeys(
        ...     model_type="bert",
        ...     arguments={"width": "hidden_size", "activation": "hidden_act"},
        ...     supported={"hidden_act": ("gelu", "relu"), "is_decoder": (False,)},
        ...     heads={"BertModel": NO_HEAD, "BertForSequenceClassification": "classification"},
        ... )
        >>> keys.read_arguments("my-bert")
        {'width': 768, 'activation': 'gelu'}
    """

    model_type: str
    other_model_types: tuple[str, ...] = ()
    arguments: Mapping[str, str]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    supported: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    read_elsewhere: Collection[str] = ()
    harmless: Collection[str] = ()
    heads: Mapping[str, str]
    file: str = "config.json"

    def read(self, weights: Source) -> dict[str, Any]:
        """Return the `config.json` of `weights` with the defaults, or nothing if there is no such file.

        Raises:
            WeightsError: If it is another family's, or has a key, a value or a head that is not supported.
        """
        stored = read_settings(locate(weights), self.file)
        if not stored:
            return {}
        model_type = stored.get("model_type") or self.model_type
        if model_type not in (self.model_type, *self.other_model_types):
            raise WeightsError(f"{weights} holds {model_type}, not {self.model_type}")
        config = {**self.defaults, **{key: value for key, value in stored.items() if value is not None}}
        problems = self._unsupported_values(config) + self._unsupported_heads(config) + self._unknown_keys(config)
        if problems:
            raise WeightsError(f"the {self.file} of {weights} {'; and it '.join(problems)}")
        return config

    def read_arguments(self, weights: Source) -> dict[str, Any]:
        """Return the constructor's arguments that the `config.json` of `weights` decides, once it is checked."""
        config = self.read(weights)
        return {argument: config[key] for argument, key in self.arguments.items() if key in config}

    def read_head(self, weights: Source) -> str | None:
        """Return the task of the head that `weights` have, or None if their `config.json` does not say."""
        architectures = self.read(weights).get("architectures")
        return self.heads[architectures[0]] if architectures else None

    def to_config(self, arguments: Mapping[str, Any], task: str) -> dict[str, Any]:
        """Return the `config.json` of a model that was built with `arguments`, and has the head of `task`."""
        usual = {key: values[0] for key, values in self.supported.items()}
        honoured = {key: arguments[name] for name, key in self.arguments.items() if arguments.get(name) is not None}
        architectures = [name for name, head in self.heads.items() if head == task]
        return {"model_type": self.model_type, "architectures": architectures[:1], **usual, **honoured}

    def _unsupported_values(self, config: Mapping[str, Any]) -> list[str]:
        problems = []
        for key, values in {**_EMPTY, **self.supported}.items():
            if key in config and config[key] not in values:
                choices = " or ".join(map(json.dumps, values))
                problems.append(f"has {key}={json.dumps(config[key])}, where only {choices} is supported")
        return problems

    def _unsupported_heads(self, config: Mapping[str, Any]) -> list[str]:
        architectures = config.get("architectures", [])
        if isinstance(architectures, list) and all(str(name) in self.heads for name in architectures):
            return []
        return [f"has architectures={json.dumps(architectures)}, where only {', '.join(self.heads)} are supported"]

    def _unknown_keys(self, config: Mapping[str, Any]) -> list[str]:
        known = {"model_type", "architectures", *_NOTES, *_EMPTY}
        known.update(self.arguments.values(), self.defaults, self.supported, self.read_elsewhere, self.harmless)
        unknown = [key for key in config if key not in known and not key.startswith("_")]
        if not unknown:
            return []
        return [
            f"has {', '.join(unknown)}, which may change what the model computes, and is not supported "
            "(if it is only a note, remove it from a copy of the checkpoint)"
        ]
