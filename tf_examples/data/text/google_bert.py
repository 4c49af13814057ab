"""Google's original BERT bundle. Only TensorFlow reads its checkpoints, so it is converted once to the hub's layout."""

from __future__ import annotations

import functools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import save_file

from tf_examples.data.cache import cached_folder, stamp
from tf_examples.errors import UsageError
from tf_examples.files import read_text

_CONFIG_FILE = "bert_config.json"
_OPTIMIZER_STATE = re.compile("adam|lamb|global_step", re.IGNORECASE)
# From Google's variable names to Hugging Face's: patterns and their replacements, applied in this order.
_RENAMES = (
    ("/", "."),
    (r"layer_(\d+)", r"layer.\1"),
    (r"_embeddings$", "_embeddings.weight"),
    (r"^output_", "classifier.output_"),
    (r"^cls\.squad", "qa_outputs"),
    (r"(kernel|output_weights)$", "weight"),
    ("output_bias$", "bias"),
)


def converted_bundle(weights: str, cache_dir: Path) -> Path | None:
    """Convert a bundle, unless the cache has it already.

    Args:
        weights: A folder with `bert_config.json`, `vocab.txt` and a checkpoint, or the checkpoint in such a folder.
        cache_dir: The cache.

    Returns:
        The converted folder, or None if `weights` is something else.
    """
    path = Path(weights).expanduser()
    bundle = path if path.is_dir() else path.parent
    if not (bundle / _CONFIG_FILE).is_file():
        return None
    indexes = sorted(bundle.glob("*.index"))
    if not indexes:
        return None
    named = [index for index in indexes if index.stem == path.name]
    index = named[0] if named else indexes[-1]
    cache_key = f"bert-1-{stamp([index, bundle / _CONFIG_FILE])}"
    return cached_folder(cache_dir, cache_key, functools.partial(_convert, index))


def _convert(index: Path, target: Path) -> None:
    bundle = index.parent
    try:
        config = json.loads(read_text(bundle / _CONFIG_FILE))
        tensors = _read_tensors(index.with_suffix(""))
        shutil.copyfile(bundle / "vocab.txt", target / "vocab.txt")
    except (tf.errors.OpError, ValueError, OSError) as error:
        raise UsageError(f"--weights: {bundle} is not a whole BERT bundle: {error}") from error
    save_file(tensors, target / "model.safetensors")
    # What Google's code calls GELU is the approximation through tanh.
    if config.get("hidden_act", "gelu") == "gelu":
        config["hidden_act"] = "gelu_new"
    config["model_type"] = "bert"
    (target / "config.json").write_text(json.dumps(config))


def _read_tensors(checkpoint: Path) -> dict[str, np.ndarray]:
    """Return the model's variables, with Hugging Face's names and PyTorch's order of axes."""
    reader = tf.train.load_checkpoint(str(checkpoint))
    tensors = {}
    for name in reader.get_variable_to_shape_map():
        if _OPTIMIZER_STATE.search(name):
            continue
        value = reader.get_tensor(name)
        if name.endswith("kernel"):
            value = value.T
        tensors[_hub_name(name)] = np.ascontiguousarray(value)
    return tensors


def _hub_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
