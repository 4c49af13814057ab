"""Reads how a checkpoint of sentence-transformers makes one vector of a text. `modules.json` lists its steps."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..layers.pooling import POOLING_MODES
from ..registry import Weights
from .locate import WeightsError, locate
from .tensors import read_settings, read_settings_file

_SUPPORTED_STEPS = (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
# Older files have a flag for each mode. The vectors of several modes are joined in this order.
_MODE_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_KEYS = (*_MODE_FLAGS, "pooling_mode", "include_prompt", "word_embedding_dimension", "embedding_dimension")
_TRANSFORMER_KEYS = ("max_seq_length", "do_lower_case", "unpad_inputs")
# Newer files spell out that the encoder takes text, and gives its last block's output.
_TRANSFORMER_VALUES = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_MODEL_KEYS = ("__version__", "prompts", "default_prompt_name", "similarity_fn_name")


@dataclass(frozen=True)
class SentenceSettings:
    """How a text becomes a vector. The defaults are those for a checkpoint that does not say.

    Attributes:
        pooling: The modes whose vectors are joined.
        normalize: Whether the result is scaled to a length of 1.
        max_length: The number of tokens that a text is cut to, or None for all that the encoder takes.
        lowercase: Whether a text is put into lower case before it is tokenized.
        prefix: What is put before each text.
        pools_prefix: Whether a prefix's tokens are pooled too.
    """

    pooling: tuple[str, ...] = ("mean",)
    normalize: bool = False
    max_length: int | None = None
    lowercase: bool = False
    prefix: str = ""
    pools_prefix: bool = True


def sentence_settings(weights: Weights) -> SentenceSettings:
    """Return what `weights` say about their embeddings. A step or a setting that is not supported is refused."""
    if weights is None:
        return SentenceSettings()
    path = locate(weights)
    folder = path if path.is_dir() else path.parent
    if not (folder / "modules.json").is_file():
        return SentenceSettings()
    try:
        return _read_steps(folder, str(weights))
    except (KeyError, TypeError) as error:
        raise WeightsError(f"{weights} does not describe its modules in full: {error!r}") from error


def _read_steps(folder: Path, weights: str) -> SentenceSettings:
    modules = read_settings_file(folder / "modules.json")
    steps = [str(module["type"]).removeprefix("sentence_transformers.").split(".")[-1] for module in modules]
    is_built_in = all(str(module["type"]).startswith("sentence_transformers.") for module in modules)
    if steps not in _SUPPORTED_STEPS or not is_built_in:
        found = ", ".join(str(module["type"]) for module in modules)
        raise WeightsError(f"{weights} has the modules {found}; only Transformer, Pooling and Normalize are supported")

    pooling_file = f"{Path(modules[1]['path']).name}/config.json"
    pooling = _read_checked(folder, pooling_file, _POOLING_KEYS, {})
    if not pooling:
        raise WeightsError(f"{weights} lacks {pooling_file}")
    transformer = _read_checked(folder, "sentence_bert_config.json", _TRANSFORMER_KEYS, _TRANSFORMER_VALUES)
    model = _read_checked(
        folder, "config_sentence_transformers.json", _MODEL_KEYS, {"model_type": "SentenceTransformer"}
    )
    tokenizer = read_settings(folder, "tokenizer_config.json")
    prompt_name = model.get("default_prompt_name")
    return SentenceSettings(
        pooling=_pooling_modes(pooling, weights),
        normalize="Normalize" in steps,
        max_length=transformer.get("max_seq_length") or tokenizer.get("model_max_length"),
        lowercase=bool(transformer.get("do_lower_case")),
        prefix=model["prompts"][prompt_name] if prompt_name else "",
        pools_prefix=pooling.get("include_prompt", True),
    )


def _read_checked(folder: Path, name: str, known: tuple[str, ...], values: Mapping[str, Any]) -> dict[str, Any]:
    """Read a file in which each key must be `known`, or be empty, or have its value in `values`."""
    settings = read_settings(folder, name)
    for key, value in settings.items():
        if key not in known and value not in (None, {}, values.get(key)):
            raise WeightsError(f"{folder / name} has {key}={json.dumps(value)}, which is not supported")
    return settings


def _pooling_modes(pooling: Mapping[str, Any], weights: str) -> tuple[str, ...]:
    flagged = [mode for flag, mode in _MODE_FLAGS.items() if pooling.get(flag)]
    stated = pooling.get("pooling_mode") or flagged or "mean"
    modes = (stated,) if isinstance(stated, str) else tuple(stated)
    for mode in modes:
        if mode not in POOLING_MODES:
            raise WeightsError(f"{weights} has pooling_mode={mode}; only {', '.join(POOLING_MODES)} are supported")
    return modes
