"""No convolution reaches oneDNN's scalar reference code, and the rearranged ones give Keras's values."""

import collections
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support import cli, run

import tf_examples
from tf_examples.distributed.topology import processor_features
from tf_examples.kernels import onednn
from tf_examples.kernels.overrides import fast_path_in_use
from tf_examples.models.layers.convolution import GroupedConv2D

pytestmark = pytest.mark.skipif("avx2" not in processor_features(), reason="the fault is in oneDNN's x86 code")

# With the limit, a processor that has AVX-512 shows the fault too.
LOGGING = {"ONEDNN_VERBOSE": "1", "ONEDNN_MAX_CPU_ISA": "AVX2"}


def convolutions_by_case(log):
    """The lines of the log in which oneDNN ran a convolution, under the name of the case that ran it."""
    found = collections.defaultdict(list)
    case = None
    for line in log.splitlines():
        if line.startswith("case: "):
            case = line
        elif ",exec,cpu,convolution," in line:
            found[case].append(line)
    return found


@pytest.mark.slow
def test_training_evaluation_and_prediction_never_reach_the_reference_code():
    script = Path(__file__).with_name("onednn_script.py")
    job = run([sys.executable, script], {**LOGGING, "TF_ENABLE_ONEDNN_OPTS": "1"})
    assert job.wait() == 0, job.stderr
    found = convolutions_by_case(job.stdout + job.stderr)
    assert len(found) == 8, "oneDNN should have run in every case"
    slow = {case: sum(",ref" in line for line in lines) for case, lines in found.items()}
    assert not any(slow.values()), slow


@pytest.mark.slow
def test_the_check_of_an_export_never_reaches_the_reference_code(monkeypatch):
    tf_examples.train("cifar_cnn", data="synthetic", recipe="tiny", steps=1, model_dir="run")
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    job = cli("export", "--model_dir=run", env=LOGGING)
    assert job.wait() == 0, job.stderr
    assert ",convolution,ref" not in job.stdout + job.stderr


LAYERS = {
    "causal": (lambda: layers.Conv1D(3, 3, padding="causal", dilation_rate=2), (9, 4)),
    "strided": (lambda: layers.Conv2D(3, (3, 4), 2, "same", activation="tanh"), (7, 3, 4)),
    "dilated": (lambda: layers.Conv2D(3, 3, padding="same", dilation_rate=2), (7, 6, 4)),
    "grouped": (lambda: GroupedConv2D(8, 3, groups=2, padding="same"), (5, 2, 4)),
    "volume": (lambda: layers.Conv3D(3, 3, (2, 1, 2), "same"), (4, 5, 3, 2)),
    "transposed": (lambda: layers.Conv2DTranspose(3, (4, 1), (2, 3), "same"), (3, 5, 4)),
    "transposed, padded": (lambda: layers.Conv1DTranspose(3, 3, 2, output_padding=1), (5, 4)),
    "transposed, dilated": (lambda: layers.Conv2DTranspose(3, 3, dilation_rate=2), (3, 5, 4)),
    "depthwise": (lambda: layers.DepthwiseConv2D(5, 2, "same", depth_multiplier=2), (6, 3, 4)),
    "separable": (lambda: layers.SeparableConv1D(3, 3, 2, "same"), (8, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_rearranged_convolutions_match_keras(name, monkeypatch):
    monkeypatch.setenv("TF_EXAMPLES_KERNELS", "off")
    monkeypatch.setattr(onednn, "lacks_vector_code", lambda: True)
    create_layer, shape = LAYERS[name]
    layer = create_layer()
    x = tf.random.stateless_normal((2, *shape), [0, 0])

    def outputs_and_gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            outputs = tf.sin(layer(x))
        return [layer(x), outputs, *tape.gradient(outputs, [x, *layer.trainable_weights])]

    expected = outputs_and_gradients(x)
    tf_examples.accelerate(layer)
    assert fast_path_in_use(layer)
    any_size = tf.TensorSpec([*[None] * len(shape), shape[-1]])
    found = tf.function(outputs_and_gradients, input_signature=[any_size], autograph=False)(x)
    for fast, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(fast, plain, atol=1e-4)


def test_an_eager_tape_differentiates_a_volumes_convolution():
    x = tf.ones([2, 8, 8, 8, 8])
    with tf.GradientTape() as tape:
        tape.watch(x)
        outputs = onednn.convolve(x, tf.ones([1, 1, 1, 8, 8]), [1, 1, 1], "valid", [1, 1, 1])
    np.testing.assert_array_equal(tape.gradient(outputs, x), 8 * x)
