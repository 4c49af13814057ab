"""Low-rank adapters, in a plain Keras program and in a run."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import distance, saved_state

import tf_examples
from tf_examples.errors import UsageError
from tf_examples.models import Bert, ViTB16, add_lora, merge_lora
from tf_examples.private_apis import all_layers

IMAGES = np.random.default_rng(0).uniform(0, 255, (4, 16, 16, 3)).astype(np.float32)
LORA = {"lora.rank": 2, "lora.projections": ["query", "value", "expand"]}


def small_vit():
    return ViTB16(3, input_shape=(16, 16, 3), patch=8, width=32, depth=1, heads=2, hidden=24)


def own_transformer():
    tokens = keras.Input((16, 16, 3))
    x = keras.layers.BatchNormalization()(keras.layers.Reshape((16, 48))(tokens))
    x = keras.layers.MultiHeadAttention(2, 4)(x, x)
    return keras.Model(tokens, keras.layers.Dense(3, name="logits")(x[:, 0]))


def fill_adapters(model):
    for weight in model.weights:
        if weight.name == "lora_kernel_b":
            weight.assign(np.random.default_rng(0).normal(0, 0.1, weight.shape))


@pytest.mark.parametrize("build", [small_vit, pytest.param(own_transformer, marks=pytest.mark.slow)])
def test_adapters_start_at_zero_and_merge_into_the_plain_model(build):
    model = build()
    plain = model(IMAGES)
    weights = [id(weight) for weight in model.weights]
    trainable = [id(weight) for weight in model.trainable_weights]

    add_lora(model, rank=2, alpha=3)
    np.testing.assert_allclose(model(IMAGES), plain, atol=1e-5)
    names = {weight.name for weight in model.trainable_weights if "logits" not in weight.path}
    assert names - {"gamma", "beta"} == {"lora_kernel_a", "lora_kernel_b"}
    assert len(model.get_layer("logits").trainable_weights) == 2

    fill_adapters(model)
    adapted = model(IMAGES)
    assert np.abs(adapted - plain).max() > 1e-3
    merge_lora(model)
    np.testing.assert_allclose(model(IMAGES), adapted, atol=1e-5)
    assert [id(weight) for weight in model.weights] == weights
    assert [id(weight) for weight in model.trainable_weights] == trainable


def test_mistakes_are_named():
    model = small_vit()
    with pytest.raises(ValueError, match=r"no trainable projection is called q_proj; the model has .*query"):
        add_lora(model, projections=["q_proj"])
    with pytest.raises(ValueError, match="has adapters already"):
        add_lora(add_lora(model))


@pytest.mark.slow
def test_fast_paths_give_the_same_gradients_and_none_for_a_frozen_kernel():
    model = add_lora(small_vit(), rank=2, projections=["query", "key", "value", "out", "expand", "contract"])
    fill_adapters(model)

    def gradients():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(IMAGES, training=True) ** 2)
        return tape.gradient(loss, [weight.value for weight in model.trainable_weights])

    plain = gradients()
    tf_examples.accelerate(model)
    graph = tf.function(gradients, autograph=False).get_concrete_function()
    for fast, expected in zip(graph(), plain, strict=True):
        np.testing.assert_allclose(fast, expected, atol=1e-4 * np.abs(expected).max())

    # Nothing that the gradients depend on is a product with the shape of a kernel.
    needed = set()
    pending = [tensor.op for tensor in graph.outputs]
    while pending:
        op = pending.pop()
        if op not in needed:
            needed.add(op)
            pending += [tensor.op for tensor in op.inputs]
    shapes = {tuple(op.outputs[0].shape[-2:]) for op in needed if "MatMul" in op.type}
    assert (32, 2) in shapes and not shapes & {(32, 32), (32, 24), (24, 32)}

    model.save("unmerged.keras")
    np.testing.assert_allclose(keras.saving.load_model("unmerged.keras")(IMAGES), model(IMAGES), atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_keras_program_fits_merges_predicts_and_saves():
    model = add_lora(small_vit(), rank=2)
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(IMAGES, np.arange(4) % 3, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    adapted = model.predict(IMAGES, verbose=0)

    merge_lora(model).save("merged.keras")
    np.testing.assert_allclose(model.predict(IMAGES, verbose=0), adapted, atol=1e-5)
    np.testing.assert_allclose(keras.saving.load_model("merged.keras")(IMAGES), adapted, atol=1e-5)


def train(model="bert", settings=(), **flags):
    settings = {**LORA, "schedule.name": "constant", **dict(settings)}
    return tf_examples.train(model, data="synthetic", recipe="tiny", learning_rate=0.02, set=settings, **flags)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_run_resumes_on_two_replicas_and_saves_the_plain_model():
    whole = train(steps=4, model_dir="whole")
    train(steps=2, model_dir="resumed")
    early = saved_state("resumed")
    train(steps=4, model_dir="resumed", strategy="mirrored", num_devices=2)
    assert distance("whole", "resumed") < 1e-4

    # Only the adapters and the head have moved, and only they have optimizer state.
    state = saved_state("whole")
    moved = [name for name in state if name.startswith("model/") and np.abs(state[name] - early[name]).max() > 0]
    assert len(moved) == 2 * 3 * 2 + 4
    assert sum(name.startswith("optimizer/main/momentum") for name in state) == len(moved)

    saved = keras.saving.load_model("whole/model.keras")
    others = [
        saved,
        Bert("whole", task="classification", num_classes=saved.output.shape[-1]),
        tf_examples.load("whole").model,
        tf_examples.load("whole", checkpoint="last").model,
    ]
    for model in others:
        assert not any("lora" in weight.name for weight in model.weights)
        for weight, expected in zip(model.weights, whole.model.weights, strict=True):
            np.testing.assert_allclose(weight.numpy(), expected.numpy(), atol=1e-6)
    assert tf_examples.evaluate(model_dir="whole")["metrics"] == pytest.approx(whole["metrics"], abs=1e-5)

    with pytest.raises(UsageError, match=r"lora.rank: 2 -> 4"):
        train(steps=5, model_dir="whole", settings={"lora.rank": 4})
    with pytest.raises(UsageError, match="lora: no trainable projection"):
        train("cifar_cnn")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "family", ["albert", "bart", "distilbert", "electra", "gpt2", "roberta", "t5", "transformer", "vit"]
)
def test_every_transformer_takes_adapters(family):
    result = train(family, steps=2, dtype="bf16", model_dir="run")
    assert len([name for name in saved_state("run") if name.startswith("model/")]) > len(result.model.weights)
    trained = sum(
        array.size for name, array in saved_state("run").items() if name.startswith("optimizer/main/momentum")
    )
    assert trained < result.model.count_params() / 3
    assert not any(layer.lora_enabled for layer in all_layers(result.model) if isinstance(layer, keras.layers.Dense))
    again = tf_examples.evaluate(model_dir="run")
    assert again["metrics"]["loss"] == pytest.approx(result["metrics"]["loss"], rel=0.02)
