"""The training steps that ours are compared with: stock Keras `fit`, and PyTorch.

Both reuse one synthetic batch, where ours runs its input pipeline. Real text they pad to each batch's longest row.
"""

from __future__ import annotations

import itertools
import os
import queue
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from turns import Step

BERT = "google-bert/bert-base-uncased"
BERT_LENGTH = 128
_OPTIMIZERS = {"resnet50": "SGD", "mobilenet_v2": "SGD", "vit_b16": "SGD", "unet2d": "Adam", "bert_base": "AdamW"}


def _text_inputs(ids: np.ndarray) -> dict[str, np.ndarray]:
    return {"token_ids": ids, "mask": np.sign(ids), "token_types": 0 * ids}


def _batches(case: dict[str, Any]) -> Iterator[tuple[Any, np.ndarray]]:
    size, random = case["batch_size"], np.random.default_rng(0)
    if case["model"] != "bert_base":
        shape, labels = ((388, 388, 1), (size, 388, 388)) if case["model"] == "unet2d" else ((224, 224, 3), size)
        yield from itertools.repeat((random.random((size, *shape), np.float32), random.integers(0, 2, labels)))
    if "data_dir" not in case:
        ids = random.integers(1000, 30000, (size, BERT_LENGTH), np.int32)
        yield from itertools.repeat((_text_inputs(ids), random.integers(0, 2, size)))
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(BERT)
    tokenizer.enable_padding()
    rows = [line.split("\t") for line in Path(case["data_dir"], "train.tsv").read_text().splitlines()[1:]]
    while True:
        texts, labels = zip(*(rows[number] for number in random.integers(len(rows), size=size)), strict=True)
        ids = np.array([row.ids for row in tokenizer.encode_batch(texts)], np.int32)
        yield _text_inputs(ids), np.array(labels, np.int64)


def keras_step(case: dict[str, Any]) -> Step:
    """Our model's plain Keras definition, in a `fit` that waits for its turn before each batch."""
    import keras
    import tensorflow as tf

    from tf_examples.models import create_model

    name, turns = case["model"], queue.Queue[None]()
    options: dict[str, Any] = {"bert_base": {"task": "classification"}, "unet2d": {}}.get(
        name, {"input_shape": (224, 224, 3)}
    )
    model, kind = create_model(name, **options), _OPTIMIZERS[name]
    optimizer = getattr(keras.optimizers, kind)(1e-5, **{"momentum": 0.9} if kind == "SGD" else {})
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    first = next(_batches(case))
    if "data_dir" in case:
        signature = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * x.ndim, x.dtype), first)
        data = tf.data.Dataset.from_generator(lambda: _batches(case), output_signature=signature)
    else:
        data = tf.data.Dataset.from_tensors(first).repeat()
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


def pytorch_step(case: dict[str, Any]) -> Step:
    """Channels last, with the fused optimizers. The networks but U-Net are transformers' own."""
    import torch
    import transformers

    name, batches = case["model"], _batches(case)
    if name == "unet2d":
        network = _pytorch_unet()
    elif name == "bert_base":
        network = transformers.BertForSequenceClassification(transformers.BertConfig())
    else:
        config = transformers.AutoConfig.for_model(
            {"resnet50": "resnet", "vit_b16": "vit"}.get(name, name), num_labels=1000
        )
        # Padding as torchvision does it, which is the faster way.
        config.tf_padding = False
        network = transformers.AutoModelForImageClassification.from_config(config)
    network, kind = network.to(memory_format=torch.channels_last).train(), _OPTIMIZERS[name]
    optimizer = getattr(torch.optim, kind)(
        network.parameters(), 1e-5, fused=True, **{"momentum": 0.9} if kind == "SGD" else {}
    )

    def step() -> None:
        x, labels = next(batches)
        inputs = [x["token_ids"], x["mask"]] if name == "bert_base" else [x.transpose(0, 3, 1, 2)]
        optimizer.zero_grad()
        logits = network(*map(torch.from_numpy, inputs))[0]
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels)).backward()
        optimizer.step()

    return step
