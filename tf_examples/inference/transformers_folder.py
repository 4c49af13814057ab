"""Writes a language model as a folder that transformers loads with `from_pretrained`."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors.numpy

from tf_examples.data.text.tokenizer_files import TokenizerFiles
from tf_examples.errors import UsageError
from tf_examples.files import write_json
from tf_examples.models.convert.export import FAMILIES, HubCheckpoint, swap_tokens, to_checkpoint
from tf_examples.models.convert.generation_config import GENERATION_FILE
from tf_examples.models.convert.locate import WeightsError
from tf_examples.tasks.predictor import Predictor, TextHead

_CONFIG_FILE = "config.json"
_WEIGHTS_FILE = "model.safetensors"
_TOKEN_ROLES = ("bos_token", "eos_token", "pad_token")


def text_head(predictor: Predictor, family: str, task: str) -> TextHead:
    """Return what the task says of its model, or refuse a family or a task that transformers does not have."""
    if family not in FAMILIES:
        raise UsageError(f"--format=transformers is for {', '.join(sorted(FAMILIES))}, and not for {family}")
    head = predictor.text_head()
    if head is None:
        raise UsageError(f"--format=transformers is not for the task {task}")
    return head


def write_transformers_folder(model: keras.Model, family: str, head: TextHead, folder: Path) -> None:
    """Write the config, the weights, the tokenizer and any generation settings into a new `folder`."""
    try:
        checkpoint = to_checkpoint(model, family, head.task)
    except WeightsError as error:
        raise UsageError(f"--format=transformers: {error}") from error
    tokenizer = TokenizerFiles(head.tokenizer, head.marks)
    _fit_to_tokenizer(checkpoint, family, tokenizer)
    token_ids = {f"{role}_id": tokenizer.id_of(role) for role in _TOKEN_ROLES}
    config = {**checkpoint.config, **token_ids, **head.config, **_labels(head)}

    folder.mkdir()
    write_json(folder / _CONFIG_FILE, config)
    if head.generation is not None:
        keys = [key for key in (*token_ids, "decoder_start_token_id") if config.get(key) is not None]
        write_json(folder / GENERATION_FILE, {**{key: config[key] for key in keys}, **head.generation})
    continues_text = head.generation is not None and not config.get("is_encoder_decoder")
    tokenizer.write(folder, head.max_length, config.get("type_vocab_size", 0) > 1, pads_left=continues_text)
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in checkpoint.tensors.items()}
    try:
        safetensors.numpy.save_file(tensors, folder / _WEIGHTS_FILE, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    # safetensors makes a file that only its owner can read.
    shutil.copymode(folder / _CONFIG_FILE, folder / _WEIGHTS_FILE)


def _fit_to_tokenizer(checkpoint: HubCheckpoint, family: str, tokenizer: TokenizerFiles) -> None:
    """RoBERTa counts its positions from its padding's id, and is called XLM-RoBERTa when it has SentencePiece."""
    needed_id = checkpoint.config.get("pad_token_id")
    if needed_id is None:
        return
    padding_id = tokenizer.id_of("pad_token")
    if padding_id is None:
        raise UsageError(f"transformers' {family} needs a padding token, and the tokenizer has none")
    if padding_id != needed_id:
        tokenizer.swap(padding_id, needed_id)
        swap_tokens(checkpoint, family, padding_id, needed_id)
    if tokenizer.is_unigram:
        checkpoint.config["model_type"] = f"xlm-{checkpoint.config['model_type']}"
        checkpoint.config["architectures"] = [f"XLM{name}" for name in checkpoint.config["architectures"]]


def _labels(head: TextHead) -> dict[str, Any]:
    if not head.class_names:
        return {}
    return {
        "id2label": {str(index): name for index, name in enumerate(head.class_names)},
        "label2id": {name: index for index, name in enumerate(head.class_names)},
    }
