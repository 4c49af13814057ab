"""The command lines of Habana's ResNet-50 README, as they are written there."""

import shlex

import pytest
from pictures import imagenet_records
from support import COMMAND, logged, mpirun, needs_horovod, run

from tf_examples import UsageError
from tf_examples.cli import train
from tf_examples.cli.flags import FlagValues, options_from, parse
from tf_examples.cli.main import dispatch
from tf_examples.config.resolve import resolve
from tf_examples.interop.habana.translation import translate

DATA = "--data_dir /data/tensorflow/imagenet/tf_records"
LARS = "--warmup_epochs 3 --lr_schedule polynomial --label_smoothing 0.1 --weight_decay 0.0001 --single_l2_loss_op"
SGD = f"-dt bf16 -dlit bf16 -te 90 -ebe 90 -bs 256 {DATA} --enable_tensorboard"
ONE_CARD = f"-bs 256 -te 40 -ebe 40 -dt bf16 {DATA} --optimizer LARS --base_learning_rate 2.5 {LARS}"
EIGHT = f"--dtype bf16 --data_loader_image_type bf16 -te 40 -ebe 40 --optimizer LARS --base_learning_rate 9.5 {LARS}"
HOROVOD = f"{EIGHT} --use_horovod -bs 256 {DATA} --enable_tensorboard"
DISTRIBUTE = f"{EIGHT} --distribution_strategy=hpu -bs 2048 --use_tf_while_loop=False {DATA} --enable_tensorboard"
PROFILE = (
    f"-bs 128 --optimizer LARS --base_learning_rate 9.5 {LARS} {DATA} --train_steps 100 --steps_per_loop 3 "
    "--profile_steps 51,53"
)


def translated(line, ranks=1):
    """The options of the `train` command that a line becomes."""
    ((command, *arguments),) = translate("resnet", shlex.split(line), ranks).commands
    assert command == "train"
    flags = FlagValues()
    train.define(flags)
    parse(flags, arguments)
    return options_from(flags)


@pytest.mark.parametrize(
    ("line", "ranks", "expected"),
    [
        (SGD, 1, ("auto", 256, "sgd", 0.1, "step", 90, "bf16")),
        (f"{ONE_CARD} --enable_tensorboard", 1, ("auto", 256, "lars", 2.5, "polynomial", 40, "bf16")),
        (HOROVOD, 8, ("horovod", 2048, "lars", 9.5, "polynomial", 40, "bf16")),
        (DISTRIBUTE, 8, ("multi_worker", 2048, "lars", 9.5, "polynomial", 40, "bf16")),
        (f"{DATA} --lr_schedule constant --base_learning_rate 2", 1, ("auto", 32, "sgd", 2, "constant", 1, "fp32")),
        (PROFILE, 1, ("auto", 128, "lars", 9.5, "polynomial", 1, "fp32")),
    ],
)
def test_each_line_keeps_its_meaning(line, ranks, expected):
    options = translated(line, ranks)
    recipe = resolve(options)
    batch = options.batch_size or options.per_device_batch_size * ranks
    optimizer = recipe.optimizer
    found = (optimizer.name, optimizer.peak_rate(batch), recipe.schedule.name, recipe.epochs, recipe.dtype)
    assert (options.strategy, batch, *found) == expected
    assert (recipe.model.name, recipe.data.dir) == ("resnet50", DATA.split()[1])


def test_it_prints_the_native_command_and_a_line_for_each_idle_flag(capsys):
    assert dispatch(["resnet", *shlex.split(PROFILE), "--dry_run"]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("tf-examples train --model=resnet50")
    assert "--profile_steps=51,53" in printed.out
    assert sorted(line.split()[1] for line in printed.err.splitlines()) == ["--single_l2_loss_op", "--steps_per_loop"]


def test_clean_deletes_nothing():
    with pytest.raises(UsageError, match="deletes no run"):
        translated("--clean --model_dir .")


@pytest.mark.slow
@needs_horovod
@pytest.mark.exhaustive
def test_the_horovod_line_trains_on_two_ranks():
    imagenet_records("data/train/train-00000-of-00001", [1, 2, 3, 4] * 2)
    imagenet_records("data/validation/validation-00000-of-00001", [1, 2, 3])
    smaller = "--data_dir data --model_dir run -bs 2 -te 1 --set model.name=resnet8 --set data.image_size=16"
    result = run([*mpirun(2), *COMMAND, "resnet", *shlex.split(f"{HOROVOD} {smaller}")]).result
    assert (result["strategy"], result["step"], result["examples"], result["dtype"]) == ("horovod", 2, 3, "bf16")
    assert logged("run")[-1]["learning_rate"] == pytest.approx(9.5 * 2 / 6)


def test_without_a_model_dir_each_run_gets_a_new_folder():
    assert not translated("--clean").model_dir
