"""How the YAML files of particleflow 1.6 are translated."""

import fnmatch
import math

import numpy as np
import pytest
from particleflow_files import BENCHMARK, CLIC, SPEC, edited, mlpf, other_values
from support import sample

from tf_examples import UsageError
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.config.trees import flatten
from tf_examples.interop.mlpf import configuration, searches
from tf_examples.interop.mlpf.configuration import read_configuration
from tf_examples.interop.mlpf.epoch_files import EpochSettings
from tf_examples.interop.mlpf.translation import batch_limits, recipe_fields
from tf_examples.models import create_model
from tf_examples.optimizers.schedules import RunLength
from tf_examples.tuning.space import read_space
from tf_examples.tuning.trial_options import check_space

WORKING_FILES = ("clic", "clic-test", "clic-hits", "cms-gen", "delphes")
# A key that counts only under another setting is tried under each of these too.
SWITCHES = (
    {},
    {"setup.optimizer": "sgd", "setup.lr_schedule": "onecycle", "batching.bucket_by_sequence_length": False},
    {"setup.optimizer": "adamw", "setup.lr_schedule": "exponentialdecay", "batching.bucket_by_sequence_length": True},
    {"batching.bucket_by_sequence_length": False, "train_test_datasets.physical.event_pad_size": 1},
    {"batching.bucket_by_sequence_length": False, "train_test_datasets.gun.event_pad_size": 1},
    {"do_validation_callback": True, "loss.met_loss": {"type": "Huber"}},
)
NOT_IN_THE_TRANSLATION = (
    # These change no result in particleflow either.
    *("cache", "setup.train", "setup.weights_config", "setup.small_graph_opt", "timing.*", "sample_weights.*"),
    *("dataset.padded_num_elem_size", "batching.bucket_batch_sizes", "optimizer.adam.pcgrad"),
    *("callbacks.checkpoint.monitor", "datasets.*.manual_dir", "datasets.clic_edm_single_gamma_hits_pf.*"),
    # The commands read these themselves.
    *("setup.weights", "setup.horovod_enabled", "hypertune.*", "raytune.*"),
)


def recipe_of(path, changes=None, customize=None):
    fields = recipe_fields(read_configuration(path, customize), changes)
    return resolve(Options(model="mlpf", recipe="clic", set=fields))


def translation(file):
    """All that the commands take from a file, or the message that refuses it."""
    try:
        file.one_of("backend", ["tensorflow"])
        samples = [configuration.validation_sample(file), *configuration.evaluation_samples(file)]
        return recipe_fields(file), batch_limits(file, 1), EpochSettings.of(file), samples
    except UsageError as error:
        return str(error)


def test_the_shipped_file_is_the_published_network_and_job():
    recipe = recipe_of(BENCHMARK)
    model = create_model(recipe.model.name, **recipe.model.arguments)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 5_468_815
    assert (recipe.optimizer.learning_rate, recipe.schedule.name, recipe.loss.class_weight) == (5e-4, "cosine", 200)
    assert batch_limits(read_configuration(BENCHMARK), 2) == (100, 51_200)


def test_one_cycle_starts_low_and_training_a_part_drops_the_other_terms():
    recipe = recipe_of(edited({"setup.lr_schedule": "onecycle", "setup.trainable": "regression"}))
    rates = [recipe.schedule.rate(step, 5e-4, RunLength(1000, 10)) for step in (0, 150, 300, 1000)]
    assert rates == pytest.approx([2e-5, 2.6e-4, 5e-4, 5e-9])
    assert (recipe.loss.class_weight, recipe.loss.pt.weight) == (0, 10)
    assert "id_*" in recipe.freeze


def test_another_optimizer_or_schedule_leaves_the_files_settings_for_its_own_behind():
    path = edited({"setup.optimizer": "sgd", "optimizer.sgd.momentum": 0.5, "setup.lr_schedule": "onecycle"})
    assert recipe_of(path).optimizer.momentum == 0.5
    recipe = recipe_of(path, {"optimizer.name": "adam", "schedule.name": "exponential"})
    assert (recipe.optimizer.name, recipe.optimizer.learning_rate) == ("adam", 5e-4)
    assert recipe.schedule.name == "exponential"


@pytest.mark.parametrize("name", WORKING_FILES)
def test_each_key_of_particleflows_files_changes_the_translation(name):
    original = read_configuration(sample("mlpf-formats") / f"configs/v1.6/{name}.yaml")
    assert recipe_of(original.path).epochs == original.get("setup.num_epochs")
    files = [original.with_values(switches) for switches in SWITCHES]
    translations = [translation(file) for file in files]
    assert not any(isinstance(translated, str) for translated in translations)

    def counts(key, value):
        return any(
            translation(file.with_values({key: other})) != translated
            for file, translated in zip(files, translations, strict=True)
            for other in other_values(value)
        )

    unread = [key for key, value in flatten(original.tree).items() if not counts(key, value)]
    has_one_layer_heads = name in ("clic", "clic-test")
    expected = [*NOT_IN_THE_TRANSLATION, "*_dim_decrease"] if has_one_layer_heads else NOT_IN_THE_TRANSLATION
    assert [key for key in unread if not any(fnmatch.fnmatchcase(key, pattern) for pattern in expected)] == []


def test_the_shipped_files_give_the_recipes_of_particleflows():
    for path in (BENCHMARK, CLIC):
        assert (
            recipe_of(path).model_dump() == recipe_of(sample("mlpf-formats") / "configs/v1.6" / path.name).model_dump()
        )


def annealed(start, end, step, steps):
    return end + (start - end) * (1 + math.cos(math.pi * step / steps)) / 2


@pytest.mark.parametrize("steps", [10, 200, 1000])
def test_one_cycle_has_particleflows_rate_and_momentum(steps):
    """particleflow reads its table of rates one place back, so it warms up a step later and starts at its last rate."""
    cycle = {"mom_min": 0.8, "mom_max": 0.9, "warmup_ratio": 0.3, "div_factor": 10, "final_div": 1000}
    recipe = recipe_of(edited({"setup.lr_schedule": "onecycle", "onecycle": cycle}))
    length = RunLength(steps, 10)
    rising = 3 * steps // 10
    falling = steps - rising
    rates = [annealed(5e-5, 5e-4, step, rising) for step in range(rising)]
    rates += [annealed(5e-4, 5e-7, step, falling) for step in range(falling)]
    momenta = [annealed(0.9, 0.8, step, rising) for step in range(rising)]
    momenta += [annealed(0.8, 0.9, step, falling) for step in range(falling)]
    assert [recipe.schedule.rate(step, 5e-4, length) for step in range(steps)] == pytest.approx(rates)
    assert [recipe.schedule.momentum_at(step, length) for step in range(steps)] == pytest.approx(momenta)


def test_amsgrad_is_that_of_the_chosen_optimizer():
    optimizers = {"adam": {"amsgrad": False}, "adamw": {"amsgrad": True, "weight_decay": 0.001}}
    assert not recipe_of(edited({"optimizer": optimizers})).optimizer.amsgrad
    adamw = recipe_of(edited({"optimizer": optimizers, "setup.optimizer": "adamw"})).optimizer
    assert (adamw.amsgrad, adamw.weight_decay, adamw.decay_vectors) == (True, 0.001, True)


def test_each_group_has_its_own_batch():
    gun = {"batch_per_gpu": 200, "event_pad_size": 64, "datasets": ["gun"]}
    path = edited({"train_test_datasets.gun": gun, "train_test_datasets.unused": {"datasets": None}})
    assert batch_limits(read_configuration(path), 1) == (200, 50 * 512)
    assert recipe_of(path).data.batch_shares == {"clic_edm_ttbar_pf": 0.25}


def test_the_pipeline_test_keeps_ttbar_alone():
    file = read_configuration(CLIC, "pipeline_test")
    samples = [*configuration.training_samples(file), *configuration.evaluation_samples(file)]
    assert [(sample.name, sample.batch_size) for sample in samples] == [("clic_edm_ttbar_pf", 5)] * 2
    assert configuration.validation_sample(file).events == 10
    assert recipe_of(CLIC, customize="pipeline_test").model.arguments["id_blocks"] == 1


def test_rays_scheduler_becomes_a_pruner():
    file = read_configuration(CLIC)
    search = searches.ray_settings(file.section("raytune"), 50)
    assert (search["pruner"], search["reduction_factor"], search["prune_after"]) == ("asha", 4, 0.2)
    assert (search["sampler"], search["metric"], search["evaluations"]) == ("random", "loss", 50)
    # No trial outlives its grace period.
    assert searches.ray_settings(file.section("raytune"), 10)["pruner"] == "none"
    guided = file.with_values({"raytune.search_alg": "hyperopt", "raytune.hyperopt.n_random_steps": 7})
    assert searches.ray_settings(guided.section("raytune"), 50).items() > {"sampler": "tpe", "random_trials": 7}.items()


def test_hypertunes_own_choices_fit_the_recipe(monkeypatch):
    def check_only(options, settings):
        space = read_space(settings.search)
        recipe = check_space(options, space)
        return {"space": list(space), "trials": settings.trials, "epochs": recipe.epochs, **recipe.model.arguments}

    monkeypatch.setattr(searches, "run_search", check_only)
    found = mlpf(f"hypertune -c {CLIC} -o search --set model.id_blocks=7")
    # The three brackets start 9, 5 and 3 trials.
    assert (found["trials"], found["epochs"], found["id_blocks"], found["width"]) == (17, 10, 7, 128)
    assert "model.graph.bin_size" in found["space"] and not found.get("encoder_width")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"setup.lr": None}, "lacks setup.lr"),
        ({"setup.lr": "fast"}, "setup.lr cannot be 'fast'"),
        ({"setup.use_normalizer": "false "}, "setup.use_normalizer cannot be 'false '; expected yes or no"),
        ({"setup.lr_shedule": "onecycle"}, "setup.lr_shedule is not a setting.*did you mean setup.lr_schedule"),
        ({"setup.lr_schedule": "cosine"}, "supported are cosinedecay"),
        ({"dataset.num_output_classes": 8}, "dataset.num_output_classes is 8; supported are 6"),
        ({"loss.cls_loss.from_logits": False}, "loss.cls_loss.from_logits is False"),
        ({"train_test_datasets.physical.batch_per_gpu": 2.5}, "expected a whole number"),
        ({"train_test_datasets.physical.datasets": "ttbar"}, "expected a list"),
        ({"parameters.combined_graph_layer.kernel.type": "NodePairTrainableKernel"}, "supported are NodePairGaussian"),
    ],
)
def test_bad_files(changes, words):
    with pytest.raises(UsageError, match=words):
        recipe_of(edited(changes))


def test_a_file_of_the_other_version_is_named_as_such():
    with pytest.raises(UsageError, match=r"format of particleflow 3.*--spec-file"):
        read_configuration(SPEC)
