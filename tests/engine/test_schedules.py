import keras
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.optimizers.schedules import RunLength
from tf_examples.optimizers.settings import OptimizerSettings
from tf_examples.registry import SCHEDULES

peers = keras.optimizers.schedules


def rates_of(settings, total_steps):
    """With a peak of 0.5, and 10 steps an epoch."""
    schedule = SCHEDULES[settings["name"]].settings(**settings)
    return lambda step: schedule.rate(step, 0.5, RunLength(total_steps, 10))


@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({"name": "cosine", "end_rate": 0.05}, peers.CosineDecay(0.5, 100, alpha=0.1)),
        ({"name": "polynomial", "power": 2, "end_rate": 0.01}, peers.PolynomialDecay(0.5, 100, 0.01, power=2)),
        ({"name": "step", "boundaries": [3, 6]}, peers.PiecewiseConstantDecay([29, 59], [0.5, 0.05, 0.005])),
        ({"name": "exponential", "period": 2.5, "factor": 0.9}, peers.ExponentialDecay(0.5, 25, 0.9, staircase=True)),
    ],
)
def test_matches_keras(settings, peer):
    schedule = rates_of(settings, 100)
    for step in (0, 1, 24, 25, 29, 30, 59, 60, 99):
        assert schedule(step) == pytest.approx(float(peer(step)), rel=1e-4)


@given(
    name=st.sampled_from(["constant", "step", "cosine", "polynomial", "exponential", "inverse_sqrt"]),
    warmup=st.integers(1, 40),
    total=st.integers(41, 200),
)
def test_rises_to_the_peak_and_never_again(name, warmup, total):
    drops = {"boundaries": [5]} if name == "step" else {}
    schedule = rates_of({"name": name, "warmup_steps": warmup, **drops}, total)
    rates = [schedule(step) for step in range(total)]
    assert rates[:warmup] == pytest.approx([0.5 * (step + 1) / warmup for step in range(warmup)])
    assert rates[warmup:] == sorted(rates[warmup:], reverse=True)
    assert 0 <= min(rates) <= max(rates) <= 0.5 + 1e-12


def test_the_peak_follows_the_global_batch_unless_it_is_given():
    rule = {"name": "sgd", "base_rate": 0.1, "base_batch_size": 150}
    assert OptimizerSettings(**rule, rate_scaling="linear").peak_rate(450) == pytest.approx(0.3)
    assert OptimizerSettings(**rule, rate_scaling="sqrt").peak_rate(600) == pytest.approx(0.2)
    assert OptimizerSettings(**rule, rate_scaling="linear", learning_rate=0.7).peak_rate(450) == 0.7


def test_the_imagenet_recipe_has_its_published_rates():
    recipe = resolve(Options(model="resnet50", batch_size=2048))
    peak = recipe.optimizer.peak_rate(2048)
    rates = [recipe.schedule.rate(round(epoch * 625), peak, RunLength(90 * 625, 625)) for epoch in (2.5, 5, 30, 60, 80)]
    assert rates == pytest.approx([0.4, 0.8, 0.08, 0.008, 0.0008], rel=1e-3)


@pytest.mark.parametrize("recipe", ["clic", "cld_hits", "cms"])
def test_the_last_rate_follows_the_peak_unless_it_is_given(recipe):
    def last_rate(*settings):
        schedule = resolve(Options(model="mlpf_attention", recipe=recipe, set=settings)).schedule
        return schedule.rate(100, 1e-6, RunLength(100, 10))

    assert last_rate() == pytest.approx(1e-7)
    assert last_rate("schedule.end_rate=0") == 0
    assert last_rate("schedule.name=constant") == 1e-6
    with pytest.raises(UsageError, match="only one of end_rate and end_share"):
        last_rate("schedule={end_rate: 0.1, end_share: 0.1}")
