"""MLPF's networks and loss, against plain NumPy and the published sizes."""

import math

import numpy as np
import pytest
import tensorflow as tf
from applications import randomise
from event_files import CLIC
from scipy.special import erf, expit, log_softmax

from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.models import GnnDense, ParticleTransformer, create_model
from tf_examples.models.physics.geometry import SHOWER_DEPTH, Directions
from tf_examples.tasks.particle_flow.config import ParticleLoss, Term
from tf_examples.tasks.particle_flow.events.columns import PARTICLE_MOMENTUM, TRACK, Element, Particle, Track, exists
from tf_examples.tasks.particle_flow.events.synthetic import SyntheticEvents
from tf_examples.tasks.particle_flow.losses import event_losses
from tf_examples.tasks.particle_flow.simulation.geometry import at_calorimeter, unit


def events(*lengths, pad_to=1):
    return SyntheticEvents(np.array(lengths), CLIC, seed=0, pad_to=pad_to).fetch(np.arange(len(lengths)))


def of_recipe(name, **changes):
    model = resolve(Options(model="mlpf", recipe=name)).model
    return create_model(model.name, **model.arguments | changes)


@pytest.mark.slow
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


class NumpyGnn:
    """The published CLIC network with a model's weights, for one event without padding, in float64."""

    BIN_SIZE = 256

    def __init__(self, model):
        self.model = model

    def weights(self, name):
        return {weight.name: weight.numpy().astype(float) for weight in self.model.get_layer(name).weights}

    def dense(self, x, name):
        return x @ self.weights(name)["kernel"] + self.weights(name)["bias"]

    def feed_forward(self, x, name, hidden_layers=1, activation=elu):
        for number in range(hidden_layers):
            x = activation(self.dense(x, f"{name}_{number}"))
        return self.dense(x, f"{name}_out")

    def layer_norm(self, x, name, epsilon):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
        return x * self.weights(name)["gamma"] + self.weights(name)["beta"]

    def block(self, x, name):
        values = self.layer_norm(x, f"{name}_norm", 1e-6)
        points = elu(self.feed_forward(values, f"{name}_distance", hidden_layers=3))
        weights = self.weights(f"{name}_graph")
        bins = math.ceil(len(x) / self.BIN_SIZE)
        projected = points @ weights["projection"][:, : max(1, bins // 2)]
        order = np.argsort(np.hstack([projected, -projected]).argmax(1), kind="stable")
        for members in np.split(order, range(self.BIN_SIZE, len(x), self.BIN_SIZE)):
            squares = ((points[members, None] - points[members]) ** 2).sum(-1)
            adjacency = np.exp(-0.1 * np.sqrt(np.maximum(squares, 1e-6)))
            for number in range(2):
                gate = expit(values[members] @ weights[f"gate_{number}"] + weights[f"bias_{number}"])
                near = adjacency @ values[members] @ weights[f"near_{number}"]
                own = values[members] @ weights[f"own_{number}"]
                values[members] = elu(gate * near + (1 - gate) * own)
        return values

    def blocks(self, x, name):
        for number in range(6):
            x = x + self.block(x, f"{name}_{number}")
        return x

    def __call__(self, elements):
        one_hot = np.eye(3)[elements[:, Element.elemtype].astype(int)]
        features = np.hstack([one_hot, elements[:, Element.pt :]])
        encoded = gelu(self.feed_forward(features, "encoder", activation=gelu))
        identification = self.layer_norm(self.blocks(encoded, "id"), "id_norm", 1e-3)
        class_logits = self.feed_forward(identification, "head_id")
        charge_logits = self.feed_forward(identification, "head_charge")

        angle_inputs = np.hstack([identification, class_logits])
        energy_inputs = np.hstack([angle_inputs, self.blocks(encoded, "regression"), class_logits])
        pt = self.feed_forward(energy_inputs, "head_pt")[:, 0]
        eta = elements[:, [Element.eta]] + self.feed_forward(angle_inputs, "head_eta")
        phi = elements[:, [Element.sin_phi, Element.cos_phi]] + self.feed_forward(angle_inputs, "head_phi")
        energy = elements[:, [Element.energy]] + self.feed_forward(energy_inputs, "head_energy")
        return np.column_stack([class_logits, charge_logits, abs(pt), eta.clip(-7, 7), phi.clip(-1, 1), abs(energy)])


def numpy_loss(outputs, truth):
    class_logits, charge_logits, momenta = np.split(outputs, [6, 9], axis=1)
    p = expit(class_logits)
    is_true_class = np.eye(6, dtype=bool)[truth[:, Particle.PDG].astype(int)]
    focal = np.where(is_true_class, -0.25 * (1 - p) ** 2 * np.log(p), -0.75 * p**2 * np.log(1 - p)).sum()
    charge = -log_softmax(charge_logits, 1)[np.arange(len(truth)), truth[:, Particle.charge].astype(int) + 1].sum()
    errors = abs(momenta - truth[:, PARTICLE_MOMENTUM])[exists(truth)]
    huber = np.where(errors < 1, errors**2 / 2, errors - 0.5).sum()
    return 200 * focal + charge + 10 * huber


@pytest.mark.slow
def test_the_published_network_and_its_loss_follow_the_formulas():
    model = GnnDense()
    random = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(weight + random.normal(0, 0.02, weight.shape))
    lengths = (90, 300)
    batch = events(*lengths)
    outputs = model(batch["X"])
    losses = sum(event_losses(ParticleLoss(), batch["X"], batch["truth"], outputs).values())
    for row, length in enumerate(lengths):
        expected = NumpyGnn(model)(batch["X"][row, :length].astype(float))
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
    alone = model(events(length)["X"][:, :length])[0]
    among_others = model(events(length, 700, 40, pad_to=3600)["X"])[0, :length]
    assert np.linalg.norm(among_others - alone) < 1e-4 * np.linalg.norm(alone)


def test_cost_is_linear_up_to_the_longest_event():
    model = of_recipe("tiny", graph={})

    def largest_tensor(length):
        graph = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([1, length, 17])).graph
        sizes = []
        for operation in graph.get_operations():
            sizes += [output.shape.num_elements() or 0 for output in operation.outputs]
        return max(sizes)

    assert largest_tensor(50_176) == 49 * largest_tensor(1024)
    assert np.isfinite(model(events(50_000)["X"])).all()


def test_a_nan_is_not_hidden():
    model = of_recipe("tiny")
    model.get_layer("head_id_out").bias.assign([np.nan] * 6)
    assert np.isnan(model(events(5)["X"])[0, :5]).any()


def test_tracks_are_followed_to_the_calorimeter():
    tracks = events(200)["X"][0]
    tracks[:, Track.elemtype] = TRACK
    tracks[:, Track.omega] *= 1e-3
    phi = np.arctan2(tracks[:, Track.sin_phi], tracks[:, Track.cos_phi])
    point, direction, arrives = at_calorimeter(phi, tracks[:, Track.tanLambda], tracks[:, Track.omega])
    expected = np.hstack([unit(point), unit(point + SHOWER_DEPTH * direction)])
    np.testing.assert_allclose(Directions("clic")(tracks)[arrives], expected[arrives], atol=1e-3)


@pytest.mark.parametrize("event", ["sliced_wasserstein", "hist_2d", "gen_jet_mse", "gen_jet_logcosh"])
def test_event_terms_vanish_for_the_truth_and_ignore_padding(event):
    def terms(scale, pad_to):
        batch = events(30, pad_to=pad_to)
        truth = batch["truth"]
        class_logits = 9 * np.eye(6)[truth[..., Particle.PDG].astype(int)]
        charge_logits = np.zeros((*truth.shape[:2], 3))
        momenta = truth[..., PARTICLE_MOMENTUM] * scale
        outputs = tf.Variable(np.concatenate([class_logits, charge_logits, momenta], axis=-1), dtype="float32")
        with tf.GradientTape() as tape:
            found = event_losses(ParticleLoss(event=event, met=Term()), batch["X"], truth, outputs)
            both = tf.concat([found["event"], found["met"]], 0)
        assert np.isfinite(tape.gradient(both, outputs)).all()
        return both.numpy()

    assert terms(1, 1).max() < 2e-3 < terms(1.5, 1).min()
    np.testing.assert_allclose(terms(1.5, 64), terms(1.5, 1), rtol=1e-4)
