"""Makes the tiny image checkpoints in checkpoints/, each with pictures and transformers' outputs for them.

It needs the `peers` extra: python tests/parity/make_vision_checkpoints.py
"""

from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers
from transformers import ConvNextImageProcessorPil, ResNetConfig, ViTConfig, ViTImageProcessorPil

FOLDER = Path(__file__).parent / "checkpoints"
# The pictures have the processors' own size, so that the outputs do not depend on how a library resizes.
SIDE = 16
UNCROPPED = {"size": {"shortest_edge": SIDE}, "crop_pct": 1.0}
SQUARE = {"size": {"height": SIDE, "width": SIDE}}
VIT = {"image_size": SIDE, "hidden_size": 8, "intermediate_size": 12}
NAMES = {0: "cat", 1: "dog", 2: "eel"}

CASES = {
    "resnet-basic": (
        transformers.ResNetForImageClassification,
        ResNetConfig(
            embedding_size=2,
            hidden_sizes=[2, 4],
            depths=[2, 1],
            layer_type="basic",
            downsample_in_first_stage=True,
            id2label=NAMES,
            problem_type="multi_label_classification",
        ),
        ConvNextImageProcessorPil(**UNCROPPED, do_normalize=False),
    ),
    "resnet-bottleneck": (
        transformers.ResNetForImageClassification,
        ResNetConfig(
            embedding_size=2, hidden_sizes=[8, 16], depths=[1, 1], downsample_in_bottleneck=True, num_labels=1
        ),
        ConvNextImageProcessorPil(**UNCROPPED, image_mean=[0.2, 0.4, 0.6], image_std=[0.3, 0.2, 0.1]),
    ),
    "resnet-features": (
        transformers.ResNetModel,
        ResNetConfig(embedding_size=2, hidden_sizes=[8, 16], depths=[1, 1], num_channels=1),
        ConvNextImageProcessorPil(**UNCROPPED, image_mean=[0.3], image_std=[0.2]),
    ),
    "vit-classification": (
        transformers.ViTForImageClassification,
        ViTConfig(
            **VIT,
            patch_size=4,
            num_hidden_layers=2,
            num_attention_heads=4,
            hidden_act="relu",
            layer_norm_eps=0.1,
            qkv_bias=False,
            id2label=NAMES,
        ),
        ViTImageProcessorPil(**SQUARE, do_rescale=False, image_mean=[100, 110, 120], image_std=[50, 60, 70]),
    ),
    "vit-features": (
        transformers.ViTModel,
        ViTConfig(**VIT, patch_size=8, num_hidden_layers=1, num_attention_heads=1, hidden_act="gelu_new"),
        ViTImageProcessorPil(**SQUARE, rescale_factor=1 / 128),
    ),
}


def randomise(model):
    """Every tensor is drawn, since biases of 0 and scales of 1 would hide one that went to the wrong place."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var") or ("norm" in name.lower() and name.endswith("weight")):
            tensor.uniform_(0.7, 1.3)
        elif tensor.is_floating_point():
            tensor.normal_(mean=0.1 if "normalization.bias" in name else 0.0, std=0.4)
    return model.eval()


def main():
    torch.set_grad_enabled(False)
    for name, (model_class, config, processor) in CASES.items():
        model = randomise(model_class(config))
        pictures = np.random.RandomState(0).randint(0, 256, (2, SIDE, SIDE, config.num_channels), np.uint8)
        outputs = model(**processor(list(pictures), return_tensors="pt", input_data_format="channels_last"))
        model.save_pretrained(FOLDER / name)
        processor.save_pretrained(FOLDER / name)
        arrays = {key: value.contiguous().numpy() for key, value in outputs.items()}
        safetensors.numpy.save_file({"pictures": pictures, **arrays}, FOLDER / f"{name}.safetensors")


if __name__ == "__main__":
    main()
