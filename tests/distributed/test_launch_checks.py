"""What `launch` refuses before a job queues, and what it asks the scheduler for."""

import os
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import validate
from launched import shellcheck
from support import run

from tf_examples import UsageError
from tf_examples.cli.main import dispatch

SLURM = "--via=slurm --np=2"
POD = "--via=kubernetes --image=suite --throwaway --np=2"


@pytest.fixture
def launch(capsys, monkeypatch):
    """Submits to stand-ins for the schedulers' commands. Returns what they were given, and the notes."""
    for program in ("sbatch", "kubectl"):
        Path(program).write_text("#!/bin/sh\ncat >>queue\n")
        Path(program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")

    def submit(line):
        assert dispatch(["launch", *shlex.split(line)]) == 0
        return Path("queue").read_text(), capsys.readouterr().err

    return submit


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train", "--model is missing"),
        ("train --model=resnett50", "did you mean resnet50"),
        ("train --model=resnet --epoch=3", "did you mean --epochs"),
        ("train --model=resnet --recipe=quik", "did you mean quick"),
        ("train --model=mine.py:build --set optimizer.momentun=0.9", "did you mean optimizer.momentum"),
        ("train --model=bert --task=detection", "has no task detection"),
        ("train --model=resnet resnet50", "unexpected argument"),
        ("train --model=resnet --device=tpu", "--device=tpu is not one of"),
        ("train --model=resnet --device=hpu --dtype=fp16", "does not run on hpu"),
        ("train --model=resnet --device=hpu --jit=on", "XLA does not run on hpu"),
        ("train --model=resnet --device=xpu --strategy=multi_worker", "does not run on xpu"),
        ("train --model=resnet --strategy=mirrored", "each train a separate copy"),
        ("train --model=resnet --world_size=4", "but --np=2"),
        ("benchmark --model=resnet --batch_size=1", "smaller than the 2 replicas"),
        ("evaluate --model=resnet", "--model_dir, or --model with --weights"),
        ("export --model_dir=run", "one process"),
        ("--model=resnet", "the command must come first"),
        ("python3 -m tf_examples trian", "did you mean train"),
        ("resnet --batch_sise=3", "did you mean --batch_size"),
        ("habana ssd --set=epoch=3", "did you mean epochs"),
        ("mlpf train --nepoch=3", "did you mean --nepochs"),
    ],
)
def test_a_mistake_in_the_command_is_neither_queued_nor_printed(command, words, launch, capsys):
    for flags in (SLURM, POD, "--np=2 --dry_run"):
        with pytest.raises(UsageError, match=words):
            launch(f"{flags} -- {command}")
    assert not Path("queue").exists() and not capsys.readouterr().out


def test_a_sweep_is_checked_whole_before_its_first_job_queues(launch):
    with pytest.raises(UsageError, match="smaller than the 8 replicas"):
        launch("--via=slurm --np=2,8 -- train --model=resnet --batch_size=4")
    assert not Path("queue").exists()


def test_a_recipe_file_is_read_if_it_is_here_and_may_be_absent_only_for_an_image(launch):
    Path("mine.yaml").write_text("model: resnet50\nepochz: 3\n")
    with pytest.raises(UsageError, match="did you mean epochs"):
        launch(f"{POD} -- train --recipe=mine.yaml")
    with pytest.raises(UsageError, match=r"other\.yaml"):
        launch(f"{SLURM} -- train --recipe=other.yaml")
    assert "other.yaml is not here" in launch(f"{POD} -- train --recipe=other.yaml")[1]


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("-- train --model=mine --plugin=in_the_image.py", "plug-in"),
        ("-- evaluate --model_dir=/runs/not_yet", "holds no run here"),
        ("-- train --flagfile=/in/the/image", "is not here"),
        ("--nocheck -- train --newer_flag=1", "no cards"),
    ],
)
def test_what_cannot_be_checked_from_here_is_queued_with_a_note(line, note, launch):
    assert note in launch(f"{POD} {line}")[1]


@pytest.mark.slow
def test_the_check_needs_no_tensorflow_no_data_no_card_and_none_of_the_users_code():
    Path("mine.py").write_text("raise SystemExit('imported')")
    commands = [
        "train --model=mine.py:build --task=mine.py:Task --data_dir=/absent --device=hpu --strategy=horovod",
        "train --model=bert --weights=/absent --train_data=/absent/*.tsv --labels=/absent.txt --device=xpu",
        "habana bert --bert_config_file=/absent.json --do_train --train_file=/absent.json",
        "mlpf train -g -c /absent.yaml",
    ]
    script = f"""
import sys
from tf_examples.cli.main import dispatch
for command in {commands}:
    assert dispatch(["launch", "--dry_run", *"{POD} --".split(), *command.split()]) == 0
assert not {{"tensorflow", "keras", "horovod"}} & sys.modules.keys()"""
    job = run([sys.executable, "-c", script])
    assert job.wait() == 0, job.stderr


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("-- train --model=resnet --device=HPU", {"habana.ai/gaudi": "2"}),
        ("-- train --model=resnet --device xpu", {"gpu.intel.com/i915": "2"}),
        ("--np=1 -- train --model=resnet --device=gpu --num_devices=4", {"nvidia.com/gpu": "4"}),
        ("--device_resource=amd.com/gpu -- script.py --device=gpu", {"amd.com/gpu": "2"}),
        ("--nocheck -- train --newer_flag --device=gpu", {"nvidia.com/gpu": "2"}),
        ("-- mlpf train -g -c in_the_image.yaml", {"habana.ai/gaudi": "2"}),
        ("--np=1 -- benchmark --model=resnet --device=gpu --np=1,8,2", {"nvidia.com/gpu": "8"}),
        ("--np=1 -- doctor --verify --device=hpu --np=8", {"habana.ai/gaudi": "8"}),
        ("-- resnet --device=hpu", {"habana.ai/gaudi": "2"}),
        ("-- train --model=resnet --device=cpu", None),
    ],
)
def test_a_pod_asks_for_the_commands_cards(line, limits, launch):
    (container,) = yaml.safe_load(launch(f"{POD} {line}")[0])["spec"]["template"]["spec"]["containers"]
    assert container.get("resources", {}).get("limits") == limits


def test_a_pod_with_set_up_and_a_node_of_its_own_is_valid(launch):
    manifest = yaml.safe_load(launch(f"{POD} --exclusive --setup=false -- list")[0])
    validate(manifest, "1.30", strict=True)
    spec = manifest["spec"]["template"]["spec"]
    assert "podAntiAffinity" in spec["affinity"]
    job = run(spec["containers"][0]["command"])
    assert job.wait() == 2 and "set-up line 1 failed" in job.stderr


@pytest.mark.parametrize(
    ("line", "present", "absent"),
    [
        ("--np=8 --nodes=2 -- train --model=resnet --device=hpu", "#SBATCH --gres=gpu:4\n", "--mpi"),
        ("--device_resource=gpu:a100 -- train --model=resnet", "#SBATCH --gres=gpu:a100:2\n", "--exclusive"),
        ("--sbatch=gpus-per-task=1 -- train --model=resnet --device=gpu", "--gpus-per-task=1\n", "--gres"),
        ("-- train --model=resnet --device=xpu", " --mpi=pmi2 ", "pmix"),
        ("--nodes=2 --mpi=intel -- list", "${FI_PROVIDER:-^shm}", "pmix"),
        ("--mpi=openmpi5 -- train --model=resnet --strategy=horovod", " --mpi=pmix ", "--gres"),
        ("--exclusive --sbatch=mem=8G -- list", "#SBATCH --exclusive\n", "mem=0"),
    ],
)
def test_a_slurm_script_asks_for_the_commands_cards_and_mpi(line, present, absent, launch):
    script, _ = launch(f"{SLURM} {line}")
    assert present in script and absent not in script


@pytest.mark.parametrize(
    ("image", "words"),
    [
        ("my image.sif", ["apptainer", "exec", "--bind", "{0}:{0}", "--bind", "/my data:/data:ro", "--pwd", "{0}"]),
        ("my image.sqsh", ["--container-image=my image.sqsh", "--container-mounts={0}:{0},/my data:/data:ro"]),
    ],
)
def test_a_job_in_a_container_needs_no_python_on_the_node(image, words, launch):
    flags = f"{SLURM} --image='{image}' --volume='/my data:/data:ro' --max_requeues=1 --setup=true"
    script, _ = launch(f"{flags} -- train --model=resnet --device=gpu")
    assert str(Path(sys.executable).parent) not in script
    shellcheck(script)
    Path("srun").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    Path("srun").chmod(0o755)
    given = run(["bash", "-c", script], {"PATH": f"{Path.cwd()}:/usr/bin:/bin", "SLURM_JOB_ID": "7"}).stdout
    assert "\n".join(words).format(Path.cwd()) in given and "\npython3\n-m\ntf_examples\ntrain\n" in given
    assert ("\n--nv\n" in given) == image.endswith(".sif")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (f"{SLURM} --setup='if true'", "line 1 is not a complete command"),
        (f"{SLURM} --setup=", "line 1 is not a complete command"),
        (f"{SLURM} --image=suite:1", "add --container"),
        (f"{SLURM} --image=a.sif --container=docker", "choose from apptainer, pyxis"),
        (f"{SLURM} --image=a.sif --volume=claim:/runs", "absolute path"),
        (f"{SLURM} --image=a.sqsh", "/runs/a is on no volume"),
        (f"{SLURM} --volume=/a:/a", "needs the name of an --image"),
        (f"{SLURM} --sbatch=nodes=4", "use --nodes"),
        (f"{SLURM} --device_resource=nvidia.com/gpu", "gpu or gpu:a100"),
        (f"{SLURM} --device_resource=gpu --sbatch=gres=gpu:1", "not both"),
        (f"{SLURM} --max_requeues=1 --sbatch=no-requeue", "does not go with"),
        (f"{SLURM} --grace_seconds=70000", "at most 65535"),
        (f"{SLURM} --mpi=mpich", "--mpi=mpich is not one of"),
        (f"{POD} --device_resource=nvidia.com/gpu", "not the kind of device"),
        ("--np=2 --exclusive", "is for --via=slurm or kubernetes"),
        ("--np=2 --dry_run --hosts=a,b --ssh_option='A=b c'", "no spaces"),
    ],
)
def test_bad_flags_of_the_schedulers(flags, words, launch):
    with pytest.raises(UsageError, match=words):
        launch(f"{flags} -- train --model=resnet --device=hpu --model_dir=/runs/a")
    assert not Path("queue").exists()


def stand_in(name, script):
    Path(name).write_text(f"#!/bin/bash\n{script}\n")
    Path(name).chmod(0o755)


def test_a_pods_set_up_neither_sees_nor_changes_nor_moves_the_command(launch):
    # Conda's `activate` and oneAPI's `setvars.sh` read the arguments of the shell that sources them.
    Path("activate").write_text('echo "activating [$*]"; set -- changed; cd /\n')
    stand_in("python3", 'echo "$PWD: $*"')
    manifest = yaml.safe_load(launch(f"{POD} --setup='source ./activate' -- program 'a b'")[0])
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
    shellcheck(container["command"][2].replace("source ./activate", "true"))
    activation, command = run(
        [*container["command"], *container["args"]], {"PATH": os.environ["PATH"]}
    ).stdout.splitlines()
    assert activation == "activating []"
    assert command.startswith(f"{Path.cwd()}: ") and command.endswith(" -- program a b")


def test_a_slurm_job_still_restarts_after_a_set_up_that_turns_on_errexit(launch):
    stand_in("srun", "echo started; exit 1")
    script, _ = launch(f"{SLURM} --max_restarts=1 --setup='set -euo pipefail' -- list")
    job = run(["bash", "-c", script], {"PATH": os.environ["PATH"], "SLURM_JOB_ID": "7"})
    assert job.stdout.split() == ["started", "started"]


def test_the_launcher_of_an_exclusive_mpi_job_may_share_its_workers_nodes(launch):
    roles = yaml.safe_load(launch(f"{POD} --nodes=2 --exclusive -- list")[0])["spec"]["mpiReplicaSpecs"]
    ((label, value),) = roles["Launcher"]["template"]["metadata"]["labels"].items()
    worker = roles["Worker"]["template"]
    (rule,) = worker["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert {"key": label, "operator": "NotIn", "values": [value]} in rule["labelSelector"]["matchExpressions"]
    assert "metadata" not in worker


def test_an_mpi_job_that_asks_for_intels_cards_by_their_resource_gets_intels_mpi(launch):
    manifest, _ = launch(f"{POD} --nodes=2 --device_resource=gpu.intel.com/i915 -- train --model=resnet")
    assert yaml.safe_load(manifest)["spec"]["mpiImplementation"] == "Intel"


@pytest.mark.parametrize(
    ("flags", "lends_driver"), [("--sbatch=gres=gpu:2", True), ("--device_resource=gpu:a100", True), ("", False)]
)
def test_apptainer_gets_the_driver_however_the_job_asks_for_cards(flags, lends_driver, launch):
    script, _ = launch(f"{SLURM} --image=a.sif {flags} -- train --model=resnet")
    assert (" --nv " in script) == lends_driver


def test_a_jobs_variables_reach_the_ranks_when_sbatch_exports_few(launch, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    with pytest.raises(UsageError, match="add TOKEN to --sbatch=export"):
        launch(f"{SLURM} --env=TOKEN --sbatch=export=NONE -- list")
    script, _ = launch(f"{SLURM} --env=TOKEN --sbatch=export=TOKEN -- list")
    assert " srun --export=ALL " in script and "hunter2" not in script


def test_a_mistyped_command_is_not_queued_as_a_program(launch):
    with pytest.raises(UsageError, match="did you mean train"):
        launch(f"{SLURM} -- trian --model=resnet")
    assert "did you mean train" in launch(f"{POD} -- trian --model=resnet")[1]
    stand_in("trainer", "true")
    for line in ("-- trainer", "-- only_on_the_nodes", "-- ./train", "--nocheck -- trian"):
        assert "did you mean" not in launch(f"{SLURM} {line}")[1]
