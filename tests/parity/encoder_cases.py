"""The cases of test_encoder_settings.py. make_encoder_checkpoints.py stores the oracles' outputs for them."""

import json
import shutil
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent / "checkpoints"
EXPECTED = FOLDER / "encoder-settings.safetensors"
MASK = np.int64([[1] * 5 + [0] * 4, [1] * 9])
# 1 is RoBERTa's padding.
INPUTS = {"input_ids": np.where(MASK, np.arange(3, 21).reshape(2, 9), 1), "attention_mask": MASK}

# For each case: the checkpoint, and the changes to its config.json.
SETTINGS = {
    "bert tagger": ("bert-token_classification", {}),
    "bert relu": ("bert-classification", {"hidden_act": "relu", "layer_norm_eps": 0.1}),
    "bert gelu_new": ("bert-classification", {"hidden_act": "gelu_new", "num_attention_heads": 4}),
    "albert one logit": ("albert-classification", {"num_hidden_layers": 3, "hidden_act": "gelu"}),
    "electra relu": ("electra-classification", {"hidden_act": "relu", "num_attention_heads": None}),
    "distilbert": ("distilbert-classification", {"activation": "relu", "n_heads": 1, "sinusoidal_pos_embds": True}),
    "xlm-roberta": ("xlm-roberta-classification", {"layer_norm_eps": 0.01}),
    "xlm-roberta defaults": ("xlm-roberta-classification", {"layer_norm_eps": None, "type_vocab_size": None}),
}
# For each case: the file of the Pooling module, in its older or its newer form, and whether Normalize follows.
POOLINGS = {
    "mean": ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, True),
    "mean and cls": ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, False),
    "max": ({"pooling_mode": "max"}, False),
    "the rest": ({"pooling_mode": ["lasttoken", "weightedmean", "mean_sqrt_len_tokens"]}, True),
}


def changed_checkpoint(name, changes, folder):
    """A copy of a checkpoint with other settings. None removes a key."""
    shutil.copytree(FOLDER / name, folder)
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: value for key, value in config.items() if value is not None}))
    return folder


def sentence_checkpoint(pooling, normalize, folder):
    """A checkpoint in the layout of sentence-transformers."""
    changed_checkpoint("bert-classification", {}, folder)
    paths = {"Transformer": "", "Pooling": "1_Pooling"} | ({"Normalize": "2_Normalize"} if normalize else {})
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{step}"}
        for index, (step, path) in enumerate(paths.items())
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 8, **pooling}))
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrs"]))
    return folder
