"""MLPF's networks and loss, against plain NumPy and the published sizes."""

import numpy as np
import pytest
import tensorflow as tf
from applications import randomise
from scipy.special import erf, expit, log_softmax

from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.models import GnnDense, ParticleTransformer, create_model
from tf_examples.models.physics.geometry import Directions
from tf_examples.tasks.particle_flow.config import ParticleLoss, Term
from tf_examples.tasks.particle_flow.events.detector import at_calorimeter, unit
from tf_examples.tasks.particle_flow.events.source import Expected, SyntheticEvents
from tf_examples.tasks.particle_flow.loss import event_losses


def events(*lengths, pad_to=1):
    source = SyntheticEvents(len(lengths), 10, Expected("clic", 17, 3, 6), 0)
    source.lengths, source.least_length = np.array(lengths), pad_to
    return source.fetch(np.arange(len(lengths)))


def of_recipe(name, **changes):
    model = resolve(Options(model="mlpf", recipe=name)).model
    return create_model(model.name, **model.arguments | changes)


@pytest.mark.parametrize(
    ("recipe", "count"),
    [
        ("clic", 5_468_815),
        ("clic_hits", 21_614_735),
        ("cms", 12_594_961),
        ("delphes", 6_787_119),
        ("transformer", 292_559),
    ],
)
def test_published_sizes(recipe, count):
    model = of_recipe(recipe)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == count
    assert np.isfinite(model(np.ones((1, 3, model.input_shape[-1])))).all()


def elu(x):
    return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))


def gelu(x):
    return x * (1 + erf(x / 2**0.5)) / 2


def numpy_gnn(model, x):
    """One event without padding, in float64."""

    def weights(name):
        return {weight.name: weight.numpy().astype(float) for weight in model.get_layer(name).weights}

    def dense(h, name, depth, activation=elu):
        for number in range(depth):
            h = activation(h @ weights(f"{name}_{number}")["kernel"] + weights(f"{name}_{number}")["bias"])
        return h @ weights(f"{name}_out")["kernel"] + weights(f"{name}_out")["bias"]

    def norm(h, name, epsilon):
        h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + epsilon)
        return h * weights(name)["gamma"] + weights(name)["beta"]

    def stack(h, name):
        for block in (f"{name}_{number}" for number in range(6)):
            v, w = norm(h, f"{block}_norm", 1e-6), weights(f"{block}_graph")
            z, count = elu(dense(v, f"{block}_distance", 3)), -(-len(x) // 256)
            projected = z @ w["projection"][:, : max(1, count // 2)]
            order = np.argsort(np.c_[projected, -projected].argmax(1), kind="stable")
            for members in np.split(order, range(256, len(x), 256)):
                a = np.exp(-0.1 * np.sqrt(np.maximum(((z[members, None] - z[members]) ** 2).sum(-1), 1e-6)))
                for n in range(2):
                    gate = expit(v[members] @ w[f"gate_{n}"] + w[f"bias_{n}"])
                    v[members] = elu(
                        gate * (a @ v[members] @ w[f"near_{n}"]) + (1 - gate) * (v[members] @ w[f"own_{n}"])
                    )
            h = h + v
        return h

    encoded = gelu(dense(np.c_[np.eye(3)[x[:, 0].astype(int)], x[:, 1:]], "encoder", 1, gelu))
    a, r = norm(stack(encoded, "id"), "id_norm", 1e-3), stack(encoded, "regression")
    c = dense(a, "head_id", 1)
    pt, energy = (dense(np.c_[a, c, r, c], f"head_{name}", 1)[:, 0] for name in ("pt", "energy"))
    eta, phi = (dense(np.c_[a, c], f"head_{name}", 1) for name in ("eta", "phi"))
    return np.c_[
        c,
        dense(a, "head_charge", 1),
        abs(pt),
        (x[:, 2:3] + eta).clip(-7, 7),
        (x[:, 3:5] + phi).clip(-1, 1),
        abs(x[:, 5] + energy),
    ]


def numpy_loss(outputs, truth):
    p, true = expit(outputs[:, :6]), np.eye(6, dtype=bool)[truth[:, 0].astype(int)]
    focal = np.where(true, -0.25 * (1 - p) ** 2 * np.log(p), -0.75 * p**2 * np.log(1 - p)).sum()
    charge = -log_softmax(outputs[:, 6:9], 1)[np.arange(len(truth)), truth[:, 1].astype(int) + 1].sum()
    errors = abs(outputs[:, 9:] - truth[:, 2:7])[truth[:, 0] > 0]
    return 200 * focal + charge + 10 * np.where(errors < 1, errors**2 / 2, errors - 0.5).sum()


@pytest.mark.slow
def test_the_published_network_and_its_loss_follow_the_formulas():
    model, lengths = GnnDense(), (90, 300)
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(weight + random.normal(0, 0.02, weight.shape) if len(weight.shape) == 1 else weight)
    batch = events(*lengths)
    outputs = model(batch["X"])
    losses = sum(event_losses(ParticleLoss(), batch["X"], batch["truth"], outputs).values())
    for row, length in enumerate(lengths):
        expected = numpy_gnn(model, batch["X"][row, :length].astype(float))
        assert np.linalg.norm(outputs[row, :length] - expected) < 1e-4 * np.linalg.norm(expected)
        assert float(losses[row]) == pytest.approx(numpy_loss(expected, batch["truth"][row, :length]), rel=1e-4)
    assert not outputs[0, lengths[0] :].numpy().any()


@pytest.mark.parametrize("length", [100, 3000])
@pytest.mark.parametrize(
    "build",
    [lambda: of_recipe("tiny", graph={}), lambda: ParticleTransformer(width=8, attention_heads=2)],
    ids=["gnn", "transformer"],
)
def test_an_event_does_not_depend_on_padding_or_its_neighbours(build, length):
    model = randomise(build())
    alone, among = (
        model(events(length)["X"][:, :length])[0],
        model(events(length, 700, 40, pad_to=3600)["X"])[0, :length],
    )
    assert np.linalg.norm(among - alone) < 1e-4 * np.linalg.norm(alone)


def test_cost_is_linear_up_to_the_longest_event():
    model = of_recipe("tiny", graph={})

    def largest_tensor(length):
        graph = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([1, length, 17])).graph
        return max(output.shape.num_elements() or 0 for op in graph.get_operations() for output in op.outputs)

    assert largest_tensor(50_176) == 49 * largest_tensor(1024)
    assert np.isfinite(model(events(50_000)["X"])).all()


def test_a_nan_is_not_hidden():
    model = of_recipe("tiny")
    model.get_layer("head_id_out").bias.assign([np.nan] * 6)
    assert np.isnan(model(events(5)["X"])[0, :5]).any()


def test_tracks_are_followed_to_the_calorimeter():
    x = events(200)["X"][0]
    x[:, 0], x[:, 13] = 1, x[:, 13] * 1e-3
    point, direction, arrives = at_calorimeter(np.arctan2(x[:, 3], x[:, 4]), x[:, 11], x[:, 13])
    np.testing.assert_allclose(
        Directions("clic")(x)[arrives], np.c_[unit(point), unit(point + 450 * direction)][arrives], atol=1e-3
    )


@pytest.mark.parametrize("event", ["sliced_wasserstein", "hist_2d", "gen_jet_mse", "gen_jet_logcosh"])
def test_event_terms_vanish_for_the_truth_and_ignore_padding(event):
    def terms(scale, pad_to):
        batch = events(30, pad_to=pad_to)
        truth = batch["truth"]
        outputs = tf.Variable(
            np.c_[np.eye(6)[truth[..., 0].astype(int)] * 9, 0 * truth[..., :3], truth[..., 2:7] * scale],
            dtype="float32",
        )
        with tf.GradientTape() as tape:
            found = event_losses(ParticleLoss(event=event, met=Term()), batch["X"], truth, outputs)
            both = tf.concat([found["event"], found["met"]], 0)
        assert np.isfinite(tape.gradient(both, outputs)).all()
        return both.numpy()

    assert terms(1, 1).max() < 2e-3 < terms(1.5, 1).min()
    np.testing.assert_allclose(terms(1.5, 64), terms(1.5, 1), rtol=1e-4)
