"""The settings with which a Hugging Face model generates. Each is honoured, has no effect, or is refused."""

from __future__ import annotations

import json
from typing import Any

from .locate import Source, WeightsError, locate
from .tensors import read_settings

GENERATION_FILE = "generation_config.json"

# The keys that the text-to-text task honours.
_HONOURED = frozenset({
    "num_beams", "length_penalty", "early_stopping", "min_length", "min_new_tokens", "max_length", "max_new_tokens",
    "no_repeat_ngram_size", "repetition_penalty", "forced_bos_token_id", "forced_eos_token_id", "eos_token_id",
    "decoder_start_token_id",
})  # fmt: skip
# The keys that are supported only where they turn their feature off.
_TURNED_OFF: dict[str, Any] = {
    "do_sample": False,
    "num_return_sequences": 1,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "renormalize_logits": False,
    "token_healing": False,
    "bad_words_ids": [],
    "force_words_ids": [],
    "suppress_tokens": [],
    "begin_suppress_tokens": [],
}
_WITHOUT_EFFECT = frozenset({
    # Only sampling reads these.
    "temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff",
    # An encoder-decoder starts from `decoder_start_token_id`, and its padding is masked.
    "bos_token_id", "pad_token_id",
    # How transformers runs the search, and what it returns beside the tokens.
    "transformers_version", "use_cache", "cache_implementation", "remove_invalid_values", "return_dict_in_generate",
    "output_attentions", "output_hidden_states", "output_scores", "output_logits", "low_memory",
    "num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold", "assistant_lookbehind",
    "target_lookbehind",
})  # fmt: skip
# A model that is a decoder alone also samples.
_SAMPLING = frozenset({"do_sample", "temperature", "top_k", "top_p"})
_TURNED_OFF_IN_SAMPLING = {"min_p": 0, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}
# For such a model, these would count the prompt or depend on its length.
_TURNED_OFF_AFTER_PROMPTS = {"min_length": 0, "forced_bos_token_id": None, "forced_eos_token_id": None}
# What `forced_bos_token_id` has replaced.
_OLD_FORCED_START = "force_bos_token_to_be_generated"

# Older checkpoints have these keys in config.json.
GENERATION_KEYS = frozenset({*_HONOURED, *_TURNED_OFF, *_WITHOUT_EFFECT, _OLD_FORCED_START})


def read_generation_config(weights: Source, decoder_only: bool = False) -> dict[str, Any]:
    """Return the honoured keys of a checkpoint's `generation_config.json`, or else those of its `config.json`.

    Args:
        weights: The checkpoint.
        decoder_only: Whether the model continues a prompt, as GPT-2 does, or is an encoder-decoder.

    Raises:
        WeightsError: If a setting asks for something else, or the two files start the decoder differently.

    Example:
        >>> read_generation_config("facebook/bart-large-cnn")["num_beams"]
        4
    """
    path = locate(weights)
    config = read_settings(path)
    stored = read_settings(path, GENERATION_FILE) or {key: config[key] for key in config if key in GENERATION_KEYS}
    stated = {key: value for key, value in stored.items() if value is not None and not key.startswith("_")}
    if stated.pop(_OLD_FORCED_START, False):
        stated.setdefault("forced_bos_token_id", stated.get("bos_token_id", 0))

    honoured = _HONOURED | _SAMPLING if decoder_only else _HONOURED
    turned_off = {key: value for key, value in _TURNED_OFF.items() if key not in honoured}
    if decoder_only:
        turned_off |= _TURNED_OFF_AFTER_PROMPTS
    if decoder_only and stated.get("do_sample"):
        turned_off |= _TURNED_OFF_IN_SAMPLING
    unsupported = [key for key, value in stated.items() if not _is_supported(key, value, turned_off)]
    start_id = stated.pop("decoder_start_token_id", None)
    if start_id is not None and config.get("decoder_start_token_id") not in (None, start_id):
        unsupported.append("decoder_start_token_id")
    if unsupported:
        shown = ", ".join(f"{key}={json.dumps(stored[key])}" for key in unsupported)
        raise WeightsError(f"{weights} generates with {shown}, which is not supported")
    return {key: value for key, value in stated.items() if key in honoured}


def _is_supported(key: str, value: Any, turned_off: dict[str, Any]) -> bool:
    if key in turned_off:
        return bool(value == turned_off[key])
    return key in GENERATION_KEYS
