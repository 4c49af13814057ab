"""`particleflow_spec.yaml`, and the job line of particleflow 3."""

import fnmatch
import json
import random
from pathlib import Path

import pytest
from event_files import event, published
from particleflow_files import CLIC, SPEC, edited, mlpf, other_values
from support import COMMAND, distance, mpirun, needs_horovod, run, sample

from tf_examples import UsageError
from tf_examples.config.resolve import resolve
from tf_examples.config.trees import flatten
from tf_examples.interop.mlpf.spec.arguments import parse_arguments
from tf_examples.interop.mlpf.spec.settings import predicted_samples, read_settings
from tf_examples.interop.mlpf.spec.translation import training_options
from tf_examples.optimizers.schedules import RunLength

JOB = f"--spec-file {SPEC} --production cld --model-name pyg-cld-v1 --data-dir data"
SHORT = "--num-steps 2 --val_freq 2 --checkpoint_freq 1 --ntest 5 --lr_schedule constant"


def settings_of(line):
    flags, given = parse_arguments(line.split())
    return read_settings(flags.spec_file, flags.model_name, flags.production_name, given, flags.pipeline)


def recipe_of(line):
    return resolve(training_options(settings_of(line), {}))


@pytest.fixture
def _ttbar():
    published("data/cld_edm_ttbar_pf/10/3.2.0", [event(10 + n, n) for n in range(12)], "cld_edm_ttbar_pf")


@pytest.mark.parametrize(
    ("model", "production", "schema", "rate", "batch_size"),
    [
        ("pyg-clic-v1", "clic", "clic", 5e-4, 1024),
        ("pyg-cld-v1", "cld", "cld", 5e-4, 1024),
        ("pyg-clic-hits-v1", "clic", "clic_hits_v3", 1e-4, 16),
        ("pyg-cld-hits-v1", "cld", "cld_hits", 1e-4, 12),
        ("pyg-cms-v1", "cms_run3", "cms_v3", 4e-4, 64),
    ],
)
def test_each_model_of_particleflows_file(model, production, schema, rate, batch_size):
    path = sample("mlpf-formats") / "configs/particleflow_spec.yaml"
    settings = settings_of(f"--spec-file {path} --production {production} --model-name {model} train")
    options = training_options(settings, {})
    recipe = resolve(options)
    assert (recipe.model.arguments["schema"], options.per_device_batch_size) == (schema, batch_size)
    assert (recipe.optimizer.learning_rate, recipe.schedule.last_rate(rate)) == pytest.approx((rate, rate / 10))
    assert (recipe.steps, recipe.dtype, recipe.model.arguments["width"]) == (100_000, "bf16", 256)
    assert recipe.data.dir.startswith("/site/path/") and recipe.data.dir.endswith("/tfds")
    with_pileup = dict.fromkeys(("cms_pf_ttbar", "cms_pf_qcd", "cms_pf_ztt"), 4 / 64)
    assert recipe.data.batch_shares == (with_pileup if schema == "cms_v3" else {})

    def translation(file):
        try:
            return training_options(file, {}), predicted_samples(file)
        except UsageError as error:
            return str(error)

    unread = [
        key
        for key, value in flatten(settings.tree).items()
        if translation(settings.with_values({key: other_values(value)[0]})) == translation(settings)
    ]
    for_slurm = ("backend", "threads", "gpu_type", "mem_per_gpu_mb", "slurm_*")
    for_pytorch = ("num_workers", "prefetch_factor", "sort_data", "comet_step_freq")
    # Each group has a batch of its own, and one evaluation batch serves all groups. The commands read the others.
    elsewhere = ("batch_size", "validation_datasets.physical_nopu.batch_size", "gpus", "load", "raytune.*")
    expected = (*for_slurm, *for_pytorch, *elsewhere)
    assert [key for key in unread if not any(fnmatch.fnmatchcase(key, pattern) for pattern in expected)] == []


def test_any_setting_is_a_flag_in_any_order_and_spelling():
    spellings = [
        ["--data_config 1,3", "--data_config=1,3", "--data-config [1,3]"],
        ["--lr 1e-3", "--lr=0.001", "lr=1e-3"],
        ["--model.attention.num_heads 4", "model.attention.num_heads=4"],
        ["--num-steps 7", "--num_steps 7"],
        ["--model.task_queries False", "--model.task_queries false"],
        ["--regression_loss_weights.eta 0.5"],
    ]
    choices = random.Random(0)
    for _ in range(10):
        words = [choices.choice(options) for options in choices.sample(spellings, len(spellings))]
        recipe = recipe_of(f"{JOB} train {' '.join(words)}")
        assert recipe.data.dataset.startswith("cld_edm_ttbar_pf/1:3.2.0,cld_edm_ttbar_pf/3:3.2.0,cld_edm_ww"), words
        assert (recipe.optimizer.learning_rate, recipe.schedule.last_rate(1e-3), recipe.steps) == (1e-3, 1e-4, 7)
        arguments = recipe.model.arguments
        assert (arguments["width"], arguments["task_queries"], recipe.loss.eta.weight) == (64, False, 0.5)


def test_the_short_check_reads_the_configs_that_are_asked_for():
    assert recipe_of(f"{JOB} --pipeline train").data.dataset == "cld_edm_ttbar_pf/10:3.2.0"
    assert recipe_of(f"{JOB} --pipeline train --data_config 1").data.dataset == "cld_edm_ttbar_pf/1:3.2.0"


def test_the_site_chooses_the_paths(monkeypatch):
    path = edited({"project.sites": {"home": {"storage_root": "/${project.disk}"}}, "project.disk": "big"}, SPEC)
    line = f"--spec-file {path} --production cld --model-name pyg-cld-v1 train"
    assert settings_of(line).get("data_dir") == "data/cld/tfds"
    monkeypatch.setenv("PF_SITE", "home")
    assert settings_of(line).get("data_dir") == "/big/cld/tfds"
    edited({"project.storage_root": "${project.storage_root}"}, SPEC)
    with pytest.raises(UsageError, match="limit of 20"):
        settings_of(line)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["cosinedecay", "onecycle"])
def test_the_schedules_are_pytorchs(name):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=5e-4)
    if name == "onecycle":
        theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=5e-4, total_steps=50, pct_start=0.3)
    else:
        theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=50, eta_min=5e-5)
    ours = recipe_of(f"{JOB} train --num-steps 50 --lr_schedule {name}").schedule
    for step in range(50):
        (group,) = optimizer.param_groups
        assert ours.rate(step, 5e-4, RunLength(50, 10)) == pytest.approx(group["lr"])
        if name == "onecycle":
            assert ours.momentum_at(step, RunLength(50, 10)) == pytest.approx(group["betas"][0])
        optimizer.step()
        theirs.step()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{JOB} train --model.type gnnlsh", "model.type is gnnlsh; supported are attention"),
        (f"{JOB} train --lr_schedule reduce_lr_on_plateau", "lr_schedule is reduce_lr_on_plateau"),
        (f"{JOB} train --num_step 5", "num_step is not a setting.*did you mean num_steps"),
        (f"{JOB} train --comet", "comet is not supported"),
        (f"{JOB} train --data_config 11", "data_config leaves none of the splits"),
        (f"{JOB} train --data_config 1", r"(?s)3 data set.*ttbar.*ww_fullhad.*qq"),
        (f"{JOB} train --gpus 2", "--gpus 0 runs on the CPU"),
        (f"{JOB} train --test-datasets ttbar", "--test-datasets: ttbar is not one"),
        (f"{JOB} train 5", "unexpected argument '5'"),
        (f"{JOB} test", "test needs weights in --load"),
        (f"{JOB} test --load gone.pth", "gone.pth does not exist"),
        (f"{JOB} ray-train --ray-gpus 8 --ray-cpus 4 --lr 1", f"launch --np=8 -- mlpf {JOB} train --lr 1$"),
        (f"{JOB} ray-hpo --name first", "--search optimizer.learning_rate"),
        (JOB.replace("cld-v1", "cld-v2") + " train", "did you mean pyg-cld-v1"),
        (JOB.replace(str(SPEC), str(CLIC)) + " train", "format of particleflow 1.6"),
        (f"train {JOB}", "these flags come before the command"),
        ("--config pyg-cms.yaml --train", "the command comes first"),
        (JOB, "required: command"),
    ],
    ids=lambda text: text[-20:],
)
def test_refusals(line, words):
    with pytest.raises(UsageError, match=words):
        mlpf(line)
    assert not Path("experiments").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("_ttbar")
def test_train_and_test():
    result = mlpf(f"{JOB} --prefix check_ --pipeline train {SHORT} --num_workers 1")
    (folder,) = Path("experiments").glob("check_pyg-cld-v1_cld_*")
    assert (result["step"], result["dtype"], result["experiment"]) == (2, "fp32", str(folder))
    history = json.loads((folder / "history/step_2.json").read_text())
    assert history["valid"]["Total"] == result["metrics"]["loss"]
    for losses in (history["train"], history["valid"]):
        assert losses.pop("Total") == pytest.approx(sum(losses.values()), rel=1e-5)
    assert history["step/cld_edm_ttbar_pf/jet_ratio/jet_ratio_target_to_cand_pt/med"] == pytest.approx(1, abs=0.1)
    assert list(folder.glob("preds_step_2/cld_edm_ttbar_pf/*.parquet"))

    tested = mlpf(f"{JOB} --experiment-dir out --pipeline test --ntest 5 --load {folder}/checkpoints/checkpoint-02.pth")
    ttbar = tested["datasets"]["cld_edm_ttbar_pf"]
    assert (ttbar["examples"], Path(ttbar["files"][0]).parent) == (5, Path("out/preds_test/cld_edm_ttbar_pf"))
    assert ttbar["metrics"] == pytest.approx(result["datasets"]["cld_edm_ttbar_pf"])


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.usefixtures("_ttbar")
def test_a_checkpoint_goes_on_in_another_folder_and_an_experiment_in_its_own():
    def train(folder, more=""):
        return mlpf(f"{JOB} --experiment-dir {folder} --pipeline train {SHORT} {more}")

    train("first")
    train("branch", "--load first/checkpoints/checkpoint-01.pth")
    assert distance("first", "branch") == 0
    assert [path.name for path in Path("branch/history").iterdir()] == ["step_2.json"]
    with pytest.raises(UsageError, match=r"(?s)learning_rate.*--relaxed_load true"):
        train("changed", "--load first/checkpoints/checkpoint-01.pth --lr 0.1")
    assert train("changed", "--load first/checkpoints/checkpoint-02.pth --lr 1e-9 --relaxed_load true")["step"] == 2
    assert distance("first", "changed") < 1e-7
    assert mlpf(f"{JOB} --pipeline train {SHORT} --num-steps 3 --load first")["experiment"] == "first"
    with pytest.raises(UsageError, match="has got further"):
        train("first", "--load first/checkpoints/checkpoint-01.pth")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_particleflows_own_file_data_and_weights():
    formats = sample("mlpf-formats")
    spec = formats / "configs/particleflow_spec.yaml"
    job = f"--spec-file {spec} --production clic --model-name pyg-clic-v1 --data-dir {formats / 'tfds_v3'}"
    sizes = "--model.attention.num_heads 2 --model.attention.head_dim 8"
    line = f"test --data_config 1 --test-datasets clic_edm_ttbar_pf {sizes} --make-plots"
    result = mlpf(f"{job} {line} --load {formats / 'attention_v3/model.safetensors'}")
    assert "jet_ratio_gen_to_pred_pt/iqr" in result["datasets"]["clic_edm_ttbar_pf"]["metrics"]
    assert list(Path(result["experiment"]).glob("plots_test/clic_edm_ttbar_pf/*.pdf"))
    Path("best.pth").touch()
    with pytest.raises(UsageError, match=r"is a pickle.*Convert it"):
        mlpf(f"{job} {line} --load best.pth")
    with pytest.raises(UsageError, match=r"(?s)no weights that fit.*--relaxed_load"):
        mlpf(f"{job} {line} --load {formats / 'attention_v3/model.safetensors'} --dataset cms")


@pytest.mark.slow
@pytest.mark.exhaustive
@needs_horovod
@pytest.mark.usefixtures("_ttbar")
def test_two_ranks_give_one_processs_weights_and_history():
    line = f"--pipeline train {SHORT} --optimizer sgd"
    assert run([*mpirun(2), *COMMAND, "mlpf", *f"{JOB} --experiment-dir two {line}".split()]).result["world_size"] == 2
    # The file gives the batch of each card, so one process needs twice as much.
    mlpf(f"{JOB} --experiment-dir one {line} --train_datasets.physical.batch_size 2")
    assert distance("one", "two") < 1e-5
    one, two = (flatten(json.loads(Path(name, "history/step_2.json").read_text())) for name in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-3)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.usefixtures("_ttbar")
def test_ray_hpo_runs_as_tune():
    search = "--name first --raytune-num-samples 2 --search model.blocks=1,2"
    mlpf(f"{JOB} --pipeline ray-hpo {search} --num_steps 2 --val_freq 1 --raytune.sched asha")
    assert len(list(Path("ray_results/first").glob("**/config.yaml"))) == 2
