"""Stores what transformers and sentence-transformers give for the cases of encoder_cases.py.

It needs the `peers` extra: python tests/parity/make_encoder_checkpoints.py
"""

import tempfile
from pathlib import Path

import safetensors.numpy
import sentence_transformers
import torch
import transformers
from encoder_cases import EXPECTED, FOLDER, INPUTS, POOLINGS, SETTINGS, changed_checkpoint, sentence_checkpoint
from make_checkpoints import CONFIGS, random_model

AUTO_CLASSES = {
    "classification": transformers.AutoModelForSequenceClassification,
    "token_classification": transformers.AutoModelForTokenClassification,
}
NEW_CHECKPOINTS = {
    ("bert", "token_classification"): {"num_hidden_layers": 1, "id2label": dict(enumerate(["O", "B-X", "I-X"]))},
    ("albert", "classification"): {"num_labels": 1},
    ("distilbert", "classification"): {"n_layers": 1},
    ("xlm-roberta", "classification"): {**CONFIGS["bert"], "num_hidden_layers": 1},
}


def main():
    torch.set_grad_enabled(False)
    for (family, task), changes in NEW_CHECKPOINTS.items():
        CONFIGS[family] = {**CONFIGS.get(family, {}), **changes}
        random_model(family, AUTO_CLASSES[task]).save_pretrained(FOLDER / f"{family}-{task}")

    inputs = {key: torch.tensor(value) for key, value in INPUTS.items()}
    outputs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for case, (name, changes) in SETTINGS.items():
            folder = changed_checkpoint(name, changes, Path(scratch, case))
            outputs[case] = AUTO_CLASSES[name.split("-")[-1]].from_pretrained(folder)(**inputs).logits
        for case, (pooling, normalize) in POOLINGS.items():
            folder = sentence_checkpoint(pooling, normalize, Path(scratch, case))
            model = sentence_transformers.SentenceTransformer(str(folder)).eval()
            outputs[case] = model(dict(inputs))["sentence_embedding"]
    safetensors.numpy.save_file({case: value.contiguous().numpy() for case, value in outputs.items()}, EXPECTED)


if __name__ == "__main__":
    main()
