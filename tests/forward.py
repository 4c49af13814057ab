"""Runs saved models on fixed inputs. As a program, it does so for each folder named on standard input."""

import sys
import traceback

import keras
import numpy as np

import tf_examples  # noqa: F401


def outputs_of(folder):
    return outputs_of_model(keras.saving.load_model(f"{folder}/model.keras"))


def outputs_of_model(model):
    random = np.random.default_rng(0)

    def example(spec):
        return random.uniform(0, 2 if "int" in spec.dtype else 1, [2, *(size or 32 for size in spec.shape[1:])]).astype(
            spec.dtype
        )

    outputs = model(keras.tree.map_structure(example, model.input), training=False)
    return [keras.ops.convert_to_numpy(output) for output in keras.tree.flatten(outputs)]


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            np.savez(f"{line.strip()}/outputs.npz", *outputs_of(line.strip()))
            print(keras.backend.backend(), flush=True)
        except Exception:
            print(repr(traceback.format_exc()[-1500:]), flush=True)
