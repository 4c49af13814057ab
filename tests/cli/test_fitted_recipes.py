"""What the named recipes resolve to: on their own data, on small data, and at another length. None needs TensorFlow."""

import math
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from tf_examples import UsageError
from tf_examples.config import fitting
from tf_examples.config.families import families, public_families
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.config.stored import read_recipe_file, recipe_as_tree, write_recipe_file
from tf_examples.config.validation import validate
from tf_examples.data.order import ShuffledOrder
from tf_examples.engine.setup.plan import make_plan

IMAGENET = 1_281_167
COCO = 118_287
SQUAD = 88_641
MRPC = 3668
CORPUS = 40_000_000
OUTBRAIN = 59_761_827
ADULT = 32_561
QA = "question_answering"


def planned(examples, replicas=1, **flags):
    """Take a recipe through the steps that `create_trainer` takes it through."""
    recipe = fitting.fit_to_replicas(resolve(Options(**flags)), replicas, flags.get("per_device_batch_size"))
    if "per_device_batch_size" not in flags:
        recipe = fitting.fit_batch_to_data(recipe, examples, replicas)
    recipe = fitting.fit_accumulation(recipe, replicas)
    order = ShuffledOrder(examples, recipe.batch_size, seed=0)
    recipe = fitting.fit_length_to_data(recipe, order.steps_per_epoch)
    return recipe, make_plan(recipe, order, recipe.accumulation_steps)


def rates(recipe, plan):
    return [plan.learning_rate(recipe, step) for step in range(plan.total_steps)]


class Published(NamedTuple):
    """A published run. `shares` has the rate as a share of the peak, at some shares of the run."""

    model: str
    task: str | None
    examples: int
    batch: int
    steps: int
    peak: float
    warmup: int
    shares: dict[float, float]
    cards: int = 1


THREE_DROPS = {29 / 90: 1, 31 / 90: 0.1, 61 / 90: 0.01, 81 / 90: 0.001}
TWO_DROPS = {0.66: 1, 0.67: 0.1, 0.9: 0.01}
LINEAR = {0.55: 0.5, 1: 0}
CONSTANT = {0.1: 1, 1: 1}
PUBLISHED = [
    Published("resnet", None, IMAGENET, 256, 450_411, 0.1, 25_023, THREE_DROPS),
    Published("resnet", None, IMAGENET, 2048, 56_302, 0.8, 3128, THREE_DROPS, cards=8),
    Published("resnext", None, IMAGENET, 128, 900_821, 0.128, 80_073, {49 / 90: 0.5, 1: 0}),
    Published("resnext", None, IMAGENET, 1024, 112_603, 1.024, 10_009, {49 / 90: 0.5, 1: 0}, cards=8),
    Published("densenet", None, IMAGENET, 256, 450_411, 0.1, 25_023, THREE_DROPS),
    Published("densenet", None, IMAGENET, 1024, 112_603, 0.28, 6256, THREE_DROPS, cards=8),
    Published("mobilenet_v2", None, IMAGENET, 96, 5_500_000, 0.045, 0, {3 / 412: 0.98, 1: 0.98**164}),
    Published("mobilenet_v2", None, IMAGENET, 768, 687_500, 0.36, 0, {3 / 412: 0.98, 1: 0.98**164}, cards=8),
    Published("efficientnet", None, IMAGENET, 2048, 218_949, 0.128, 3128, {13 / 350: 0.97**5}, cards=8),
    Published("vgg16", None, IMAGENET, 256, 370_000, 0.01, 0, {0.1: 1, 1: 0.001}),
    Published("googlenet", None, IMAGENET, 32, 10_000_000, 0.01, 0, {0.03: 1, 0.04: 0.96, 1: 0.96**31}),
    Published("vit", None, IMAGENET, 256, 50_046, 0.06, 1000, {0.51: 0.5, 1: 0}),
    Published("vit", None, IMAGENET, 256, 50_046, 0.06, 1000, {0.51: 0.5, 1: 0}, cards=8),
    Published("cifar_cnn", None, 50_000, 16, 93_750, 1e-3, 1000, CONSTANT),
    Published("ssd", None, 117_266, 128, 54_969, 0.012, 4581, TWO_DROPS),
    Published("ssd", None, 117_266, 1024, 6872, 0.096, 573, TWO_DROPS, cards=8),
    Published("mask_rcnn", None, COCO, 32, 44_358, 0.04, 1000, TWO_DROPS),
    Published("mask_rcnn", None, COCO, 32, 44_358, 0.04, 1000, TWO_DROPS, cards=8),
    Published("retinanet", None, COCO, 64, 33_264, 0.08, 500, {0.79: 1, 0.8: 0.1, 0.94: 0.01}),
    Published("retinanet", None, COCO, 64, 33_264, 0.08, 500, {0.79: 1, 0.8: 0.1, 0.94: 0.01}, cards=8),
    Published("efficientdet", None, COCO, 64, 554_471, 0.08, 1848, {301 / 600: 0.5, 1: 0}),
    Published("efficientdet", None, COCO, 64, 554_471, 0.08, 1848, {301 / 600: 0.5, 1: 0}, cards=8),
    Published("unet2d", None, 24, 8, 6400, 1e-4, 0, CONSTANT),
    Published("unet3d", None, 268, 2, 16_000, 2e-4, 0, CONSTANT),
    Published("unet_industrial", None, 79, 16, 2500, 1e-4, 0, {0.19: 1, 0.21: 0.8, 1: 0.8**4}),
    Published("unet_industrial", None, 79, 16, 2500, 1e-4, 0, {0.19: 1, 0.21: 0.8, 1: 0.8**4}, cards=8),
    Published("segnet", None, 367, 16, 2868, 1e-5, 0, CONSTANT),
    Published("segnet", None, 367, 128, 359, 2e-5, 0, CONSTANT, cards=8),
    Published("cyclegan", None, 1334, 2, 133_400, 4e-4, 16_675, {0.5: 1, 0.75: 0.5, 1: 0}),
    Published("cyclegan", None, 1334, 16, 16_675, 4e-4 * 8**0.5, 2084, {0.5: 1, 0.75: 0.5, 1: 0}, cards=8),
    Published("bert", "classification", MRPC, 64, 172, 2e-5, 17, LINEAR),
    Published("bert", QA, SQUAD, 24, 7387, 2e-5, 739, LINEAR),
    Published("bert", "pretraining", CORPUS, 65_536, 7038, 6e-3, 2000, {4519 / 7038: 0.5**0.5}),
    Published("bert", "pretraining", CORPUS, 65_536, 7038, 6e-3, 2000, {4519 / 7038: 0.5**0.5}, cards=8),
    Published("distilbert", QA, SQUAD, 32, 5541, 5e-5, 554, LINEAR),
    Published("albert", QA, SQUAD, 32, 5541, 3e-5, 554, LINEAR),
    Published("albert", "pretraining", CORPUS, 4096, 125_000, 0.00176, 3125, {0.5125: 0.5, 1: 0}),
    Published("electra", "classification", MRPC, 32, 344, 1e-4, 34, LINEAR),
    Published("electra", QA, SQUAD, 32, 5541, 1e-4, 554, LINEAR),
    Published("electra", "pretraining", CORPUS, 65_536, 7038, 6e-3, 2000, {4519 / 7038: 0.5**0.5}),
    Published("roberta", "pretraining", CORPUS, 2048, 125_000, 5e-4, 10_000, {0.54: 0.5, 1: 0}),
    Published("roberta", "pretraining", CORPUS, 2048, 125_000, 5e-4, 10_000, {0.54: 0.5, 1: 0}, cards=8),
    Published("transformer", None, CORPUS, 1024, 300_000, 2 / (8000 * 1024) ** 0.5, 8000, {32 / 300: 0.5}),
    Published("transformer", None, CORPUS, 8192, 300_000, 2.5 / (8000 * 1024) ** 0.5, 8000, {32 / 300: 0.5}, cards=8),
    Published("t5", None, 87_599, 16, 5475, 1e-3, 0, CONSTANT),
    # GPT-2's paper gives no length, so that is the recipe's own.
    Published("gpt2", None, CORPUS, 512, 200_000, 2.5e-4, 2000, {0.505: 0.5, 1: 0}),
    Published("bart", None, 287_113, 64, 20_000, 3e-5, 500, {0.5125: 0.5, 1: 0}),
    Published("bart", "classification", 392_702, 128, 30_968, 5e-6, 1858, {0.53: 0.5, 1: 0}),
    Published("wide_deep", None, OUTBRAIN, 131_072, 9119, 1.2e-4, 2736, {0.31: 0.25, 0.66: 0.125}),
    Published("wide_deep", None, OUTBRAIN, 131_072, 9119, 1.2e-4, 2736, {0.31: 0.25, 0.66: 0.125}, cards=8),
    Published("mlpf", None, 1_600_000, 50, 4_800_000, 1e-3, 0, {0.5: 0.5, 1: 0}),
    Published("fused_mlp", None, 4_000_000, 262_144, 1000, 1e-2, 0, CONSTANT),
]


@pytest.mark.parametrize("run", PUBLISHED, ids=lambda run: f"{run.model}-{run.task}-{run.cards}")
def test_reference_has_the_published_schedule(run):
    flags = {"per_device_batch_size": run.batch // run.cards} if run.cards > 1 else {}
    recipe, plan = planned(run.examples, run.cards, model=run.model, task=run.task, **flags)
    assert plan.batch_size == run.batch
    assert (plan.total_steps, plan.peak_rate(recipe)) == pytest.approx((run.steps, run.peak), rel=1e-3)
    assert recipe.schedule.warmup_length(plan.length) == pytest.approx(run.warmup, abs=1)
    for time, share in run.shares.items():
        step = min(round(time * plan.total_steps), plan.total_steps - 1)
        assert plan.learning_rate(recipe, step) / run.peak == pytest.approx(
            share, rel=0.02, abs=1e-4 if share else 0.01
        )


def test_every_family_has_a_published_run():
    assert {run.model for run in PUBLISHED} == {family.name for family in public_families()}


def test_the_settings_beside_the_schedule_are_the_published_ones():
    densenet = resolve(Options(model="densenet")).data
    assert (densenet.crop_area, densenet.eval_crop) == ((0.08, 1), 0.875)
    assert resolve(Options(model="electra", task=QA)).optimizer.layer_decay == 0.8
    accumulation = [planned(CORPUS, cards, model="bert", task="pretraining")[1].accumulation_steps for cards in (1, 8)]
    assert accumulation == [1024, 128]


@pytest.mark.parametrize(
    ("cards", "flags", "tokens"),
    [
        (1, {}, 4096),
        (8, {}, 32_768),
        (8, {"per_device_batch_size": 128}, 32_768),
        (1, {"per_device_batch_size": 2048}, 8192),
        (8, {"set": {"data.max_batch_tokens": 5000}}, 5000),
    ],
)
def test_the_transformers_tokens_are_for_each_card(cards, flags, tokens):
    recipe, _ = planned(CORPUS, cards, model="transformer", **flags)
    assert recipe.data.max_batch_tokens == tokens


def trained_tasks(family):
    return [task for task in family.tasks if task != "features"]


def every_recipe():
    for family in public_families():
        for name in family.recipes:
            for task in trained_tasks(family) if name in ("reference", "quick") else [None]:
                yield {"model": family.name, "recipe": name, "task": task, "weights": "mine"}


def test_every_named_schedule_keeps_its_shape_at_any_length():
    for flags in every_recipe():
        recipe, short = planned(CORPUS, steps=1000, **flags)
        longer_recipe, long = planned(5000, steps=100_000, batch_size=recipe.batch_size, **flags)
        if recipe.as_written:
            continue
        for part, longer_part in zip(
            recipe.part_sections().values(), longer_recipe.part_sections().values(), strict=True
        ):
            for step in (105, 425, 705, 955):
                expected = long.learning_rate(longer_part, step * 100)
                assert short.learning_rate(part, step) == pytest.approx(expected, rel=0.03), flags


@pytest.mark.parametrize("examples", [200, 3000])
def test_every_reference_has_enough_steps_on_small_data(examples):
    for family in families().values():
        for task in trained_tasks(family):
            recipe, plan = planned(examples, model=family.name if family.presets else "mine.py:build", task=task)
            assert plan.batch_size <= examples, (family.name, task)
            assert 150 <= plan.total_steps <= 200_000 or family.name == "cyclegan", (family.name, task)
            assert recipe.schedule.warmup_length(plan.length) <= math.ceil(plan.total_steps * 0.3)


def test_only_what_the_user_left_open_is_fitted():
    def size(examples=ADULT, **flags):
        _, plan = planned(examples, model="wide_deep", **flags)
        return plan.batch_size, plan.total_steps

    assert size() == (256, 2544)
    assert size(epochs=40) == (256, 5088)
    assert size(steps=3) == (256, 3)
    assert size(batch_size=64) == (64, 10_176)
    assert size(batch_size=131_072, epochs=20) == size(set={"as_written": True}) == (131_072, 5)
    assert size(dataset="synthetic") == (131_072, 5)
    assert size(20, replicas=2) == (20, 100)


@pytest.mark.parametrize("model", ["resnet", "transformer", "albert"])
@pytest.mark.parametrize(("name", "value"), [("steps", 30), ("epochs", 0.3), ("fraction", 0.03), ("fraction", 0)])
def test_a_warmup_replaces_the_recipes_in_any_unit(model, name, value):
    recipe, plan = planned(3200, model=model, batch_size=32, steps=1000, set=[f"schedule.warmup_{name}={value}"])
    assert recipe.schedule.warmup_length(plan.length) == (30 if value else 0)


def test_a_file_sets_the_warmup_of_a_part_and_the_length():
    Path("mine.yaml").write_text("epochs: 8\nparts: {discriminators: {schedule: {warmup_steps: 7}}}\n")
    recipe, plan = planned(200, model="cyclegan", recipe="mine.yaml")
    assert [part.schedule.warmup_length(plan.length) for part in recipe.part_sections().values()] == [100, 7]
    assert plan.learning_rate(recipe.parts["discriminators"], 600) == pytest.approx(1e-4)


def test_the_users_times_stay_in_their_unit():
    recipe, plan = planned(2560, model="resnet", batch_size=256, epochs=9, set={"schedule.boundaries": [2]})
    assert rates(recipe, plan)[3:] == pytest.approx([0.08] + [0.1] * 16 + [0.01] * 70)
    recipe, _ = planned(200, model="cyclegan", epochs=20, set={"schedule.decay_end": 15})
    assert (recipe.schedule.unit, recipe.schedule.decay_start, recipe.schedule.decay_end) == ("epochs", 10, 15)


@pytest.mark.parametrize(
    ("model", "key", "value"),
    [
        ("resnet", "schedule.warmup_epochs", 5),
        ("resnet", "schedule.warmup_steps", 10_000),
        ("resnet", "schedule.boundaries", [1, 3]),
        ("mobilenet_v2", "schedule.period", 4),
        ("cyclegan", "parts.discriminators.schedule.decay_start", 4),
    ],
)
def test_a_time_past_the_end_is_refused(model, key, value):
    with pytest.raises(UsageError, match=f"^{key}=.* is not reached in this run's .* steps"):
        planned(2000, model=model, epochs=3, set={key: value})


def test_two_warmups_in_one_file_are_refused():
    Path("mine.yaml").write_text("schedule: {warmup_steps: 5, warmup_fraction: 0.1}\n")
    with pytest.raises(UsageError, match=r"only one of schedule\.warmup_steps and schedule\.warmup_fraction"):
        resolve(Options(model="resnet", recipe="mine.yaml"))


def store(recipe):
    Path("run").mkdir(exist_ok=True)
    write_recipe_file(Path("run/config.yaml"), recipe, {})


@pytest.mark.slow
def test_a_stored_recipe_repeats_the_run():
    for flags in every_recipe():
        recipe, _ = planned(3000, 2, **flags)
        store(recipe)
        assert recipe_as_tree(planned(3000, 3, recipe="run/config.yaml")[0]) == recipe_as_tree(recipe), flags


def test_a_raised_length_gives_the_schedule_of_a_run_that_was_always_so_long():
    store(planned(500, model="resnet", epochs=3)[0])
    assert rates(*planned(500, model_dir="run", epochs=12)) == rates(*planned(500, model="resnet", epochs=12))


def test_a_run_of_the_first_format_keeps_its_schedule():
    old = {
        "format_version": 1,
        "family": "resnet",
        "task": "classification",
        "model": {"name": "resnet8"},
        "batch_size": 256,
        "epochs": 3,
        "optimizer": {"name": "sgd", "base_rate": 0.1},
        "schedule": {"name": "step", "warmup_epochs": 5, "boundaries": [30, 60, 80], "unit": "epochs"},
    }
    Path("run").mkdir()
    Path("run/config.yaml").write_text(yaml.safe_dump(old))
    stored = validate(read_recipe_file(Path("run/config.yaml")))
    by_folder, plan = planned(512, model_dir="run", epochs=4)
    by_command = fitting.as_it_started(resolve(Options(model="resnet8", epochs=4)), recipe_as_tree(stored))
    assert rates(by_folder, plan) == rates(by_command, plan) == pytest.approx([step / 100 for step in range(1, 9)])
    assert fitting.fit_batch_to_data(by_command, 512, 1).batch_size == 256


def test_a_preset_has_its_own_size_in_every_recipe():
    not_size = {"dropout", "attention_dropout", "inner_dropout", "embedding_dropout", "start_local"}
    not_size |= {"schema", "heads", "scale_inputs", "geometry"}
    for flags in every_recipe():
        for preset in set(families()[flags["model"]].presets) - {flags["model"]}:
            model = resolve(Options(**{**flags, "model": preset})).model
            assert model.name == preset and set(model.arguments) <= not_size, flags


def test_another_preset_changes_the_size_alone():
    assert resolve(Options(model="vit_l16")).model.arguments == {"dropout": 0.1}
    assert resolve(Options(model="vit", recipe="quick", set=["model.name=vit_b32"])).model.arguments == {}
    assert resolve(Options(model="vit_l16", set=["model.depth=2"])).model.arguments == {"dropout": 0.1, "depth": 2}
    transformer = resolve(Options(model="mlpf_transformer", recipe="cms")).model
    assert transformer.arguments == {"schema": "cms", "heads": {"momentum": "pt_correction"}}


def test_a_recipe_for_fine_tuning_trains_from_scratch_only_when_asked():
    def weights(model, recipe, **flags):
        return resolve(Options(model=model, recipe=recipe, **flags)).model.weights

    assert weights("bert_base", "quick") == "google-bert/bert-base-uncased"
    assert weights("distilgpt2", "finetune") == "distilbert/distilgpt2"
    assert weights("distilgpt2", "reference") is None
    for model, recipe in (("bert_large", "quick"), ("gpt2_medium", "finetune"), ("resnet", "finetune")):
        with pytest.raises(UsageError, match="Give --weights"):
            weights(model, recipe)
        assert weights(model, recipe, weights="mine") == "mine"
        assert weights(model, recipe, set=["model.weights=null"]) is None


def test_the_learning_rate_moves_every_part():
    def peaks(**flags):
        recipe = resolve(Options(**flags))
        return [part.optimizer.peak_rate(recipe.batch_size) for part in recipe.part_sections().values()]

    assert peaks(model="cyclegan", learning_rate=1e-5, batch_size=16) == pytest.approx([1e-5, 5e-6])
    assert peaks(model="wide_deep", learning_rate=0) == [0, 0]
    assert peaks(model="wide_deep", learning_rate=1, set=["parts.wide.optimizer.base_rate=0.5"]) == [1, 0.5]
    store(resolve(Options(model="cyclegan", learning_rate=1e-5)))
    assert peaks(model_dir="run") == pytest.approx([1e-5, 5e-6])
    assert peaks(model_dir="run", learning_rate=1e-3) == pytest.approx([1e-3, 5e-4])
