"""Small labelled image sets, written in each real format by other libraries' writers."""

import io
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

COLOURS = {"blue": (20, 30, 220), "green": (30, 210, 40), "red": (230, 20, 30)}


def encoded(colour, kind="JPEG", mode="RGB", size=(12, 10), **options):
    file = io.BytesIO()
    Image.new("RGB", size, colour).convert(mode).save(file, kind, **options)
    return file.getvalue()


def noise(side=64):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)).save(file, "JPEG")
    return file.getvalue()


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return Path(path)


def class_folders(root, each=4):
    for name, colour in COLOURS.items():
        for number in range(each):
            put(Path(root, name, f"{number}.jpg"), encoded(colour))
    return Path(root)


def imagenet_records(path, labels, picture=None):
    """Labels count from 1, as ImageNet's do, and each picks its picture's colour."""
    colours = list(COLOURS.values())
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for label in labels:
            example = tf.train.Example()
            fields = example.features.feature
            fields["image/encoded"].bytes_list.value.append(picture or encoded(colours[(label - 1) % 3]))
            fields["image/class/label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())
    return Path(path)


def cifar_batch(path, labels):
    colours = list(COLOURS.values())
    return put(path, b"".join(bytes([n, *np.repeat(colours[n % 3], 1024).tolist()]) for n in labels))
