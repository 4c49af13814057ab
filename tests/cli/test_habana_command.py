"""`tf-examples habana`: a line for each of the 21 scripts keeps its meaning, and every flag in the table translates."""

import json
import math
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tf_examples import UsageError
from tf_examples.cli import benchmark, evaluate, predict, train
from tf_examples.cli.flags import FlagValues, options_from, parse
from tf_examples.cli.main import dispatch
from tf_examples.config.resolve import resolve
from tf_examples.config.stored import recipe_as_tree
from tf_examples.config.trees import flatten
from tf_examples.interop.habana.scripts import SCRIPTS
from tf_examples.interop.habana.translation import translate

COMMANDS = {"train": train, "evaluate": evaluate, "predict": predict, "benchmark": benchmark}
RATE = "optimizer.learning_rate"
RETINANET = """
task:
  train_data: {input_path: /coco/train*, global_batch_size: 64}
trainer:
  train_steps: 33264
  optimizer_config:
    learning_rate:
      type: stepwise
      stepwise: {boundaries: [26334, 30954], values: [0.08, 0.008, 0.0008]}
runtime: {distribution_strategy: hpu, num_hpus: 8}
"""
# Each line runs on eight ranks. `batch_size` is the global batch.
LINES = {
    "resnet": ("-bs 256 --use_horovod", {"batch_size": 2048, "model.name": "resnet50"}),
    "resnext": (
        "-dt bf16 -dlit fp32 -bs 128 -te 90 -ebe 90 -hvd -dd /d --weight_decay 7.93e-05",
        {"batch_size": 1024, "epochs": 90, "dtype": "bf16", "strategy": "horovod", "optimizer.weight_decay": 7.93e-5},
    ),
    "densenet": (
        "--dataset_dir /d --batch_size 1024 --initial_lr 0.28 --use_hpu_strategy --run_on_hpu --model densenet169",
        {"batch_size": 1024, RATE: 0.28, "strategy": "multi_worker", "device": "hpu", "model.name": "densenet169"},
    ),
    "vit": (
        "--dataset /d --distributed --batch_size 128 --grad_accum_steps 2 --warmup_steps 1000 --model ViT-L_32",
        {"batch_size": 256, "accumulation_steps": 2, "strategy": "multi_worker", "model.name": "vit_l32"},
    ),
    "mobilenet_v2": (
        "--dataset_dir=/d --train_dir=/run --use_horovod --save_interval_secs=120",
        {"batch_size": 768, RATE: 0.36, "steps": 500, "model_dir": "/run", "checkpoint_minutes": 2},
    ),
    "ssd": (
        "-b 128 -e 50 --k 1 --use_horovod --distributed_bn --data_dir /d --no_hpu",
        {"schedule.boundaries": [44, 55], "epochs": 50, "sync_batch_norm": True, "device": "cpu", "dtype": "bf16"},
    ),
    "mask_rcnn": (
        "--training_file_pattern=/t* --total_steps=45000 --init_learning_rate=0.04 --learning_rate_steps=30000,40000",
        {"batch_size": 32, "steps": 45000, "schedule.boundaries": [30000, 40000], "schedule.unit": "steps"},
    ),
    "efficientdet": (
        "--training_file_pattern=/t* --use_horovod 8 --hparams=num_classes=91,use_bfloat16=true --backbone_ckpt /w",
        {"batch_size": 64, "dtype": "bf16", "world_size": 8, "model.weights": "/w", "data.train": "/t*"},
    ),
    "retinanet": (
        "--experiment=retinanet_resnetfpn_coco --config_file=config.yaml --params_override=trainer.train_steps=40000",
        {"batch_size": 64, "steps": 40000, RATE: 0.08, "schedule.factor": 0.1, "strategy": "multi_worker"},
    ),
    "unet2d": (
        "--data_dir /d --fold 3 --use_horovod --no-augment",
        {"batch_size": 64, "steps": 800, "data.fold": 3, "data.flip_axes": []},
    ),
    "unet3d": ("--data_dir /d --loss dice --no-augment", {"steps": 2000, "loss.kind": "dice", "data.fold": 0}),
    "unet_industrial": (
        "--data_dir /d --dataset_classID 4 --batch_size 2 --num_iter 3 --iter_unit epoch --unet_variant original",
        {"batch_size": 16, "epochs": 3, "data.dir": "/d/raw_images/private/Class4", "model.bottom": 1024},
    ),
    "segnet": (
        "train --train_images /i --train_annotations /a --input_height 320 --input_width 320 --distributed",
        {"data.image_dir": "/i", "data.resize": [320, 320], "strategy": "horovod", RATE: 0.001},
    ),
    "cyclegan": (
        "-e 200 -d fp32 --use_horovod --hvd_workers 8",
        {RATE: 4e-4 * math.sqrt(8), f"parts.discriminators.{RATE}": 2e-4 * math.sqrt(8), "batch_size": 16},
    ),
    "bert": (
        "run_pretraining.py --input_files_dir=/t --do_train --train_batch_size=64 --num_accumulation_steps=128 "
        "--learning_rate=7.5e-4 --num_train_steps=7038 --num_warmup_steps=2000 --horovod --noamp --nouse_xla "
        "--bert_config_file=bert_config.json",
        {"task": "pretraining", "batch_size": 65536, RATE: 6e-3, "steps": 7038, "model.depth": 3, "dtype": "fp32"},
    ),
    "distilbert": (
        "--train_file=/t.json --predict_file=/d.json --do_train --init_checkpoint=/w",
        {"task": "question_answering", "epochs": 2, RATE: 4e-4, "data.eval": "/d.json"},
    ),
    "albert": (
        "--data_dir=/glue --do_train=True --train_step=800 --warmup_step=200 --learning_rate=2e-5",
        {"task": "classification", "steps": 800, "schedule.warmup_steps": 200, RATE: 2e-5},
    ),
    "transformer": (
        "--data_dir=/d --hparams_set=transformer_base --hparams=batch_size=2048,learning_rate_constant=2.5 --use_bf16",
        {"model.name": "transformer_base", "data.max_batch_tokens": 2048, RATE: 2.5 / math.sqrt(8000 * 512)},
    ),
    "t5": ("-ds /d -s 100 --lr 0.01", {"data.dir": "/d", "max_steps_per_epoch": 100, "epochs": 1, RATE: 0.01}),
    "electra": (
        "--pretrain_tfrecords /t --phase2 --train_batch_size 2 --gradient_accumulation_steps 4 --optimizer lamb",
        {"task": "pretraining", "batch_size": 64, "data.max_length": 512, "optimizer.name": "lamb"},
    ),
    "wide_deep": (
        "--train_data_pattern /t --eval_data_pattern /e --device cpu --deep_learning_rate 0.1",
        {"batch_size": 131072, "eval_batch_size": 16384, RATE: 0.1, f"parts.wide.{RATE}": 0.02, "device": "cpu"},
    ),
}
# Values for the flags that any text will not do for.
VALUES = {
    "profile_steps": "2,3",
    "profile": "2,3",
    "learning_rate_steps": "5,9",
    "config_file": "config.yaml",
    "params_override": "trainer.train_steps=5",
    "hparams": "",
    "max_seq_length": "64",
    "distilbert_config_file": "bert_config.json",
    "albert_config_file": "bert_config.json",
    "bert_config_file": "bert_config.json",
    "input_height": "64 --input_width=64",
    "input_width": "64 --input_height=64",
    "decode_to_file": "out.txt --decode_from_file=in.txt",
}


@pytest.fixture(autouse=True)
def _files(_in_scratch_folder):
    Path("config.yaml").write_text(RETINANET)
    Path("bert_config.json").write_text(json.dumps({"hidden_size": 128, "num_hidden_layers": 3}))


def options_of(command):
    flags = FlagValues()
    COMMANDS[command[0]].define(flags)
    parse(flags, command[1:])
    return options_from(flags)


def test_there_is_a_line_for_each_script():
    assert list(LINES) == list(SCRIPTS) and len(SCRIPTS) == 21


@pytest.mark.parametrize("model", LINES)
def test_a_line_keeps_its_meaning(model):
    line, expected = LINES[model]
    (command,) = translate(model, shlex.split(line), ranks=8).commands
    options = options_of(command)
    found = {**vars(options), **flatten(recipe_as_tree(resolve(options)))}
    if options.per_device_batch_size:
        found["batch_size"] = 8 * options.per_device_batch_size
    assert {key: found[key] for key in expected} == {
        key: pytest.approx(value) if isinstance(value, float) else value for key, value in expected.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("model", LINES)
def test_each_flag_of_a_script_changes_the_command_or_says_why_not(model):
    base = shlex.split(LINES[model][0])
    before = translate(model, base, ranks=2)
    silent = []
    for old in SCRIPTS[model].flags:
        flag = old.flag
        value = VALUES.get(flag.name) or {bool: "true", int: "3", float: "0.25"}.get(flag.kind, "/elsewhere")
        words = f"--{flag.name}={value}".split()
        try:
            after = translate(model, [*base, *words], ranks=2)
        except UsageError as error:
            assert flag.name in str(error) or "predict" in str(error) or "go with" in str(error)
            continue
        for command in after.commands:
            options = options_of(command)
            if command[0] == "train":
                resolve(options)
        is_given = any(word.lstrip("-").partition("=")[0] in (flag.name, flag.short_name) for word in base)
        if after == before and not is_given:
            silent.append(flag.name)
    # These ask for what the line does already, or concern only a benchmark.
    expected = {"do_train", "do_eval", "augment", "clean", "benchmark_steps"}
    expected |= {"train_steps"} if model == "albert" else set()  # its line has the other script's --train_step
    assert {name for name in silent if "warmup_step" not in name} <= expected


def test_evaluation_and_prediction_leave_the_training_flags_behind():
    line = "--data_dir /d --model_dir /run -b 4 --exec_mode"
    assert translate("unet2d", f"{line} evaluate".split(), 1).commands == [
        ["evaluate", "--dtype=bf16", "--data_dir=/d", "--model_dir=/run"]
    ]
    trained, predicted = translate("unet2d", f"{line} train_and_predict".split(), 1).commands
    assert trained[0] == "train" and predicted == [
        "predict",
        "--dtype=bf16",
        "--model_dir=/run",
        "--input=/d/test-volume.tif",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ssd --use_hpu", "unknown flag --use_hpu"),
        ("googlenet", "no TensorFlow script for googlenet"),
        ("--data_dir=/d", "name the model first"),
        ("unet3d --normalization groupnorm", "--normalization=groupnorm cannot be translated"),
        ("efficientdet --hparams=alpha=0.3", "the key alpha cannot be translated"),
        ("densenet --resume_from_epoch 3", "--resume_from_epoch cannot be translated"),
    ],
)
def test_anything_else_is_refused_by_name(line, message):
    with pytest.raises(UsageError, match=message):
        dispatch(["habana", *line.split(), "--dry_run"])


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("--model=bert_large --init_checkpoint=x", "use --weights"),
        ("--use_horovod", "use --strategy=horovod"),
        ("-e 64", "use --epochs"),
        ("--model t5 -ds /d", "use --data_dir"),
        ("--model=resnet50 -ds hpu", "--strategy=multi_worker"),
        ("--model=resnet50 --train_steps=5", "use --set max_steps_per_epoch"),
        ("--model=transformer --train_steps=5", "use --steps"),
    ],
)
def test_an_old_flag_given_to_train_names_its_new_spelling(line, advice):
    with pytest.raises(UsageError, match=advice):
        dispatch(["train", *line.split()])


@pytest.mark.slow
def test_the_segnet_line_trains_and_scores_its_validation_folders(capsys):
    generator = np.random.default_rng(0)
    for split, count in (("train", 4), ("val", 3)):
        for kind, shape, top in (("images", (32, 32, 3), 256), ("annotations", (32, 32), 2)):
            Path(split, kind).mkdir(parents=True)
            for number in range(count):
                pixels = generator.integers(0, top, shape, np.uint8)
                Image.fromarray(pixels).save(Path(split, kind, f"{split}{number}.png"))
    folders = [f"--{split}_{kind}={split}/{kind}" for split in ("train", "val") for kind in ("images", "annotations")]
    line = "--input_height 32 --input_width 32 --epochs 1 --n_classes 2 --model_dir run --set model.width=4"
    assert dispatch(["habana", "segnet", "train", *folders, *line.split()]) == 0
    printed = capsys.readouterr()
    assert "note: --n_classes has no effect" in printed.err
    assert (json.loads(printed.out)["step"], json.loads(printed.out)["examples"]) == (2, 3)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_decoder_line_writes_a_line_for_each_source():
    dispatch(["train", "--model=transformer", "--recipe=tiny", "--dataset=synthetic", "--steps=1", "--model_dir=run"])
    Path("in.txt").write_text("one\n\nthree\n")
    assert (
        dispatch(["habana", "transformer", "--output_dir=run", "--decode_from_file=in.txt", "--decode_to_file=out"])
        == 0
    )
    lines = Path("out").read_text().split("\n")
    assert len(lines) == 4 and lines[1] == ""
