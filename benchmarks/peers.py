"""The training steps that ours are compared with: stock Keras `fit`, and PyTorch.

Both reuse one synthetic batch, where ours runs its input pipeline.
"""

from __future__ import annotations

import os
import queue
import threading
import traceback
from typing import Any

import numpy as np
from turns import Step
from workloads import BERT_LENGTH, GPT2_LENGTH, Case

_LENGTHS = {"bert_base": BERT_LENGTH, "gpt2_small": GPT2_LENGTH}
_OPTIMIZERS = {"unet2d": "Adam", "bert_base": "AdamW", "gpt2_small": "AdamW"}
_MOMENTUM = {"SGD": {"momentum": 0.9}}


def _batch(case: Case) -> tuple[Any, Any]:
    """Pictures or token ids, and their labels."""
    name = case["model"]
    size = case["batch_size"]
    random = np.random.default_rng(0)
    if name in _LENGTHS:
        ids = random.integers(1000, 30000, (size, _LENGTHS[name]))
        return ids, random.integers(0, 2, size) if name == "bert_base" else np.roll(ids, -1, axis=1)
    if name == "unet2d":
        return random.random((size, 388, 388, 1), np.float32), random.integers(0, 2, (size, 388, 388))
    return random.random((size, 224, 224, 3), np.float32), random.integers(0, 2, size)


def keras_step(case: Case) -> Step:
    """Our model's plain Keras definition, in a `fit` that waits for its turn before each batch."""
    import keras
    import tensorflow as tf

    from tf_examples.models import create_model

    name = case["model"]
    turns = queue.Queue[None]()
    options: dict[str, dict[str, Any]] = {"bert_base": {"task": "classification"}, "unet2d": {}, "gpt2_small": {}}
    model = create_model(name, **options.get(name, {"input_shape": (224, 224, 3)}))
    kind = _OPTIMIZERS.get(name, "SGD")
    optimizer = getattr(keras.optimizers, kind)(1e-5, **_MOMENTUM.get(kind, {}))
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    x, labels = _batch(case)
    inputs = {"token_ids": np.int32(x), "mask": np.ones_like(x, np.int32)} if name in _LENGTHS else x
    data = tf.data.Dataset.from_tensors((inputs, labels)).repeat()
    pause = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: turns.get(), on_train_batch_end=lambda batch, logs: turns.task_done()
    )
    # Callbacks that all allow it run on another thread, where they would not hold the batch back.
    pause.async_safe = False
    settings = {"steps_per_epoch": 10**6, "callbacks": [pause], "verbose": 0, "shuffle": False}
    # If `fit` fails, its turn would never end.
    threading.excepthook = lambda failure: (traceback.print_exception(failure.exc_value), os._exit(1))
    threading.Thread(target=model.fit, args=[data], kwargs=settings, daemon=True).start()

    def step() -> None:
        turns.put(None)
        turns.join()

    return step


def _pytorch_unet() -> Any:
    import torch
    from torch import nn

    def twice(before: int, width: int) -> Any:
        return nn.Sequential(nn.Conv2d(before, width, 3), nn.ReLU(True), nn.Conv2d(width, width, 3), nn.ReLU(True))

    class UNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            widths = [64, 128, 256, 512, 1024]
            self.down = nn.ModuleList(map(twice, [1, *widths], widths))
            self.enlarge = nn.ModuleList(nn.ConvTranspose2d(w, w // 2, 3, 2, 1, 1) for w in widths[:0:-1])
            self.up = nn.ModuleList(twice(w, w // 2) for w in widths[:0:-1])
            self.last = nn.Conv2d(64, 2, 1)

        def forward(self, x: Any) -> Any:
            x, skips = nn.functional.pad(x, [92] * 4), []
            for block in self.down[:-1]:
                skips.append(block(x))
                x = nn.functional.max_pool2d(skips[-1], 2)
            x = nn.functional.dropout(self.down[-1](x))
            for enlarge, block, skip in zip(self.enlarge, self.up, skips[::-1], strict=True):
                x = enlarge(x).relu_()
                lost = (skip.shape[-1] - x.shape[-1]) // 2
                x = block(torch.cat([x, skip[..., lost:-lost, lost:-lost]], 1))
            return [self.last(x)]

    return UNet()


def pytorch_network(name: str) -> Any:
    """The networks but U-Net are those of the transformers library."""
    import transformers

    if name == "unet2d":
        return _pytorch_unet()
    if name == "bert_base":
        return transformers.BertForSequenceClassification(transformers.BertConfig())
    if name == "gpt2_small":
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    kind = {"resnet50": "resnet", "vit_b16": "vit"}.get(name, name)
    config = transformers.AutoConfig.for_model(kind, num_labels=1000)
    # Padding as torchvision does it, which is the faster way.
    config.tf_padding = False
    return transformers.AutoModelForImageClassification.from_config(config)


def pytorch_step(case: Case, is_tuned: bool, is_compiled: bool) -> Step:
    """A tuned step has channels last and a fused optimizer, and flushes denormal numbers to zero as TensorFlow does."""
    import torch

    name = case["model"]
    network = pytorch_network(name).train()
    x, labels = map(torch.from_numpy, _batch(case))
    if is_tuned:
        torch.set_flush_denormal(True)
        network = network.to(memory_format=torch.channels_last)
    if name not in _LENGTHS:
        x = x.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last if is_tuned else torch.contiguous_format)
    kind = _OPTIMIZERS.get(name, "SGD")
    optimizer = getattr(torch.optim, kind)(network.parameters(), 1e-5, fused=is_tuned, **_MOMENTUM.get(kind, {}))

    def loss() -> Any:
        logits = network(x)[0]
        if name == "gpt2_small":
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return torch.nn.functional.cross_entropy(logits, labels)

    compute_loss = torch.compile(loss) if is_compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()

    return step
