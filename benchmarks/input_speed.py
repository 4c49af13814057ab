"""Times ResNet-50's input: the step on real files against synthetic data, and the pipeline alone against plain tf.data.

    python benchmarks/input_speed.py --samples=DIR [--rounds=5]

The JPEG files are those of DIR/imagenet-sample/images, and the TFRecords are written from them.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from turns import SYNTHETIC_IMAGES, Contender, Spread, Step, engine_step, engine_trainer, finish, serve

# Keyword arguments of `tf_examples.train`.
Flags = dict[str, Any]

MODEL_FLAGS = {"model": "resnet50", "accumulation_steps": 1}
STEP_BATCH_SIZE = 16
PIPELINE_BATCH_SIZE = 50
STEP_TURN_SECONDS = 4
PIPELINE_TURN_SECONDS = 3
SHARDS = 4
SHUFFLE_BUFFER = 200

# The targets. The last is a share of a perfect speed-up from one core to all.
LEAST_SHARE_OF_SYNTHETIC = 0.95
LEAST_SHARE_OF_PLAIN = 0.9
LEAST_SCALING = 0.75


class Case(NamedTuple):
    """One thing to time: a key of `CONTENDERS`, and the flags that it runs under."""

    contender: str
    flags: Flags


def write_records(images: Path, folder: Path) -> None:
    """Write the JPEG files below `images` into `folder` as ImageNet-style shards, each with a label of its own."""
    import tensorflow as tf

    labelled_paths = list(enumerate(sorted(images.glob("*/*")), 1))
    for shard in range(SHARDS):
        with tf.io.TFRecordWriter(str(folder / f"train-{shard:05}-of-{SHARDS:05}")) as writer:
            for label, path in labelled_paths[shard::SHARDS]:
                example = tf.train.Example()
                example.features.feature["image/encoded"].bytes_list.value.append(path.read_bytes())
                example.features.feature["image/class/label"].int64_list.value.append(label)
                writer.write(example.SerializeToString())


def our_pipeline(flags: Flags) -> Step:
    """Return a function that fetches the engine's next batch."""
    return engine_trainer(flags).next_batches


def plain_pipeline(flags: Flags) -> Step:
    """Return the same as TensorFlow's guide to tf.data advises: decode only the crop, in parallel, and prefetch."""
    import tensorflow as tf

    def decode(encoded: tf.Tensor) -> tf.Tensor:
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(encoded),
            tf.zeros([1, 0, 4]),
            min_object_covered=0.0,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(encoded, tf.concat([corner[:2], size[:2]], 0), channels=3)
        return tf.image.resize(tf.image.random_flip_left_right(image), [224, 224])

    def from_record(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features = {
            "image/encoded": tf.io.FixedLenFeature([], tf.string),
            "image/class/label": tf.io.FixedLenFeature([], tf.int64),
        }
        parsed = tf.io.parse_single_example(record, features)
        return decode(parsed["image/encoded"]), parsed["image/class/label"]

    def from_file(label: tf.Tensor, path: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return decode(tf.io.read_file(path)), label

    folder = Path(flags["data_dir"])
    shards = sorted(str(path) for path in folder.glob("train-*"))
    if shards:
        records = tf.data.TFRecordDataset(shards, num_parallel_reads=SHARDS)
        examples = records.repeat().shuffle(SHUFFLE_BUFFER).map(from_record, tf.data.AUTOTUNE)
    else:
        files = tf.data.Dataset.from_tensor_slices(sorted(str(path) for path in folder.glob("*/*")))
        examples = files.enumerate().shuffle(SHUFFLE_BUFFER).repeat().map(from_file, tf.data.AUTOTUNE)
    # A small buffer, or the turn would start with batches that were made while the others ran.
    batches = iter(examples.batch(flags["batch_size"], drop_remainder=True).prefetch(2))
    return lambda: next(batches)


CONTENDERS = {"step": engine_step, "tf-examples": our_pipeline, "tf.data": plain_pipeline}


def measure(cases: dict[str, Case], cores: int, rounds: int, turn_seconds: float) -> dict[str, Spread]:
    """Return the examples a second of each case. They take turns on the first `cores` cores."""
    processes = {
        name: Contender(__file__, [f"--contender={case.contender}", f"--cores={cores}"]) for name, case in cases.items()
    }
    speeds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            batch_seconds = processes[name].time(case.flags, turn_seconds)["seconds"]
            speeds[name].append(case.flags["batch_size"] / batch_seconds)
    for process in processes.values():
        process.close()
    return {name: Spread(values) for name, values in speeds.items()}


def compare_training(sources: dict[str, Flags], cores: int, rounds: int) -> list[str]:
    """Print the speed of training from each source and from synthetic data. Returns the targets that were missed."""
    sources = {"synthetic": {"dataset": "synthetic", "set": SYNTHETIC_IMAGES}, **sources}
    cases = {
        name: Case("step", {**MODEL_FLAGS, **data_flags, "batch_size": STEP_BATCH_SIZE})
        for name, data_flags in sources.items()
    }
    speeds = measure(cases, cores, rounds, STEP_TURN_SECONDS)
    print("| Training from | Examples/s (range) | Share of synthetic |")
    print("|---|---|---|")
    missed = []
    for name, speed in speeds.items():
        share = speed.over(speeds["synthetic"])
        print(f"| {name} | {speed} | {share:.0%} |", flush=True)
        if share < LEAST_SHARE_OF_SYNTHETIC:
            missed.append(f"training from {name}")
    return missed


def compare_pipelines(sources: dict[str, Flags], all_cores: int, rounds: int) -> list[str]:
    """Print the speed of both pipelines on one core and on all. Returns the targets that were missed."""
    print("\n| Pipeline alone | Cores | tf-examples, examples/s | Plain tf.data | Ours / plain |")
    print("|---|---|---|---|---|")
    missed = []
    for name, data_flags in sources.items():
        flags = {**MODEL_FLAGS, **data_flags, "batch_size": PIPELINE_BATCH_SIZE}
        cases = {contender: Case(contender, flags) for contender in ("tf-examples", "tf.data")}
        our_medians = {}
        for cores in sorted({1, all_cores}):
            speeds = measure(cases, cores, rounds, PIPELINE_TURN_SECONDS)
            ours = speeds["tf-examples"]
            plain = speeds["tf.data"]
            share = ours.over(plain)
            print(f"| {name} | {cores} | {ours} | {plain} | {share:.2f} |", flush=True)
            if share < LEAST_SHARE_OF_PLAIN:
                missed.append(f"the pipeline from {name} on {cores} core(s)")
            our_medians[cores] = ours.median
        if our_medians[all_cores] < LEAST_SCALING * all_cores * our_medians[1]:
            missed.append(f"scaling from {name}")
    return missed


def main() -> None:
    """Run the comparison, or with `--contender` be one of its processes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", default=".", help="the folder that holds imagenet-sample")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", choices=CONTENDERS, help=argparse.SUPPRESS)
    parser.add_argument("--cores", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if options.contender:
        os.sched_setaffinity(0, cores[: options.cores])
        serve(CONTENDERS[options.contender])

    images = Path(options.samples, "imagenet-sample", "images")
    if not images.is_dir():
        sys.exit(f"{images} is not a folder; give --samples")
    with tempfile.TemporaryDirectory() as records:
        write_records(images, Path(records))
        sources: dict[str, Flags] = {
            "JPEG files": {"data_dir": str(images), "set": {"data.num_classes": 1000}},
            "TFRecords": {"data_dir": records, "set": {"data.num_classes": 1000}},
        }
        missed = compare_training(sources, len(cores), options.rounds)
        missed += compare_pipelines(sources, len(cores), options.rounds)
    finish(missed)


if __name__ == "__main__":
    main()
