"""Google's original BERT bundle, converted once into the hub's layout, since only TensorFlow reads its checkpoints."""

from __future__ import annotations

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
    """None unless `weights` is such a folder, or the checkpoint in one."""
    path = Path(weights).expanduser()
    folder = path if path.is_dir() else path.parent
    if not (folder / "bert_config.json").is_file() or not (indexes := sorted(folder.glob("*.index"))):
        return None
    index = next((each for each in indexes if each.stem == path.name), indexes[-1])

    def convert(target: Path) -> None:
        tensors = {}
        try:
            config, reader = (
                json.loads(read_text(folder / "bert_config.json")),
                tf.train.load_checkpoint(str(index.with_suffix(""))),
            )
            for name in reader.get_variable_to_shape_map():
                if not re.search("adam|lamb|global_step", name, re.IGNORECASE):
                    value = reader.get_tensor(name).T if name.endswith("kernel") else reader.get_tensor(name)
                    for pattern, replacement in _RENAMES:
                        name = re.sub(pattern, replacement, name)
                    tensors[name] = np.ascontiguousarray(value)
            shutil.copyfile(folder / "vocab.txt", target / "vocab.txt")
        except (tf.errors.OpError, ValueError, OSError) as error:
            raise UsageError(f"--weights: {folder} is not a whole BERT bundle: {error}") from error
        save_file(tensors, target / "model.safetensors")
        # Google's own code takes GELU through tanh.
        activation = {"gelu": "gelu_new"}.get(config.get("hidden_act"), config.get("hidden_act", "gelu_new"))
        (target / "config.json").write_text(json.dumps({**config, "hidden_act": activation, "model_type": "bert"}))

    return cached_folder(cache_dir, f"bert-1-{stamp([index, folder / 'bert_config.json'])}", convert)
