"""The flags of Habana's scripts for BERT, DistilBERT, ALBERT, ELECTRA, the Transformer and T5.

An encoder has a script for each task. Here they share one entry, and the data that a line names decides the task.
"""

from __future__ import annotations

import math
from pathlib import Path

from tf_examples.errors import UsageError
from tf_examples.files import read_json
from tf_examples.interop.habana import common
from tf_examples.interop.habana.table import (
    Line,
    OldFlag,
    Script,
    Settings,
    choice,
    no_effect,
    read_later,
    special,
    switch,
    to,
)

_PRETRAINING = "pretraining"
_QUESTIONS = "question_answering"
_FROM_CHECKPOINT = "the tokenizer comes with the checkpoint, or is learned from the data"
# A flag for a length, its setting, and the setting in steps that comes before it.
_LENGTHS = (
    ("num_train_epochs", "epochs", "steps"),
    ("warmup_proportion", "schedule.warmup_fraction", "schedule.warmup_steps"),
)
# The keys of Google's configuration files, and the arguments of our models that they are.
_ARCHITECTURE = {
    "hidden_size": "width",
    "num_hidden_layers": "depth",
    "num_attention_heads": "heads",
    "intermediate_size": "hidden",
    "embedding_size": "embedding_width",
    "max_position_embeddings": "max_positions",
    "type_vocab_size": "token_types",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}


def _data_of(task: str, names: str, key: str) -> OldFlag:
    return special(names, str, None, f"use --task={task} --{key}", lambda path, _: {"task": task, key: path})


def _architecture(names: str) -> OldFlag:
    def translate(path: str, line: Line) -> Settings:
        if line.flags.init_checkpoint:
            line.without_effect[names] = "the checkpoint's own folder says what the model is"
            return {}
        if common.is_left_unread(path, names, line):
            return {}
        config = read_json(Path(path))
        if "hidden_size" not in config:
            raise UsageError(f"--{names}: {path} has no hidden_size, so it is not the configuration of this model")
        return {f"model.{argument}": config.get(key) for key, argument in _ARCHITECTURE.items()}

    return special(names, str, None, "use a preset as --model, or --weights, which has the size", translate)


def _finish_encoder(settings: Settings, line: Line) -> None:
    flags = line.flags
    if "task" not in settings:
        raise UsageError("the line names no data, which is what says the task; see --help for the flags")
    if "data.stride" in settings and settings["task"] != _QUESTIONS:
        raise UsageError("--doc_stride is a flag of the SQuAD script, but the line's data is for another one")
    for name, key, in_steps in _LENGTHS:
        counts_steps = settings["task"] == _PRETRAINING or in_steps in settings
        if counts_steps and settings.pop(key, None) is not None and flags[name].present:
            line.without_effect[name] = "this line counts in steps"
    # The scripts' batch is that of one pass, and an optimizer step may have several.
    if "per_device_batch_size" in settings:
        settings["per_device_batch_size"] *= settings.setdefault("accumulation_steps", 1)
    settings["input"] = settings.get("eval_data") or _test_file(settings)
    if not flags.do_train and flags.do_eval:
        settings |= common.EVALUATE
    if flags.do_predict:
        settings |= common.THEN_PREDICT if flags.do_train or flags.do_eval else common.PREDICT


def _test_file(settings: Settings) -> str | None:
    name = "dev-v1.1.json" if settings["task"] == _QUESTIONS else "test.tsv"
    return str(Path(settings["data_dir"], name)) if "data_dir" in settings else None


def _finish_bert(settings: Settings, line: Line) -> None:
    if settings.get("task") == _PRETRAINING:
        settings.setdefault("steps", 100_000)
        settings.setdefault("schedule.warmup_steps", 10_000)
    _finish_encoder(settings, line)


def _finish_distilbert(settings: Settings, line: Line) -> None:
    settings.setdefault("task", _QUESTIONS)
    _finish_encoder(settings, line)


def _finish_albert(settings: Settings, line: Line) -> None:
    """The pre-training script's default batch and rate are the recipe's, and not those of the other scripts."""
    if settings.get("task") == _PRETRAINING:
        for name, key in (("train_batch_size", "per_device_batch_size"), ("learning_rate", "learning_rate")):
            if not line.flags[name].present:
                del settings[key]
    _finish_encoder(settings, line)


_MODES = [
    read_later("do_train", bool, False, "use `tf-examples train`"),
    read_later("do_eval", bool, False, "use `tf-examples evaluate`; `train` evaluates at its end"),
    read_later("do_predict", bool, False, "use `tf-examples predict`"),
]
_GOOGLE_FLAGS = [
    *_MODES,
    to("init_checkpoint", str, None, "weights"),
    to("output_dir", str, None, "model_dir"),
    to("train_batch_size", int, 32, "per_device_batch_size"),
    to("eval_batch_size", int, None, "eval_batch_size"),
    to("predict_batch_size", int, None, "eval_batch_size"),
    to("max_seq_length", int, None, "data.max_length"),
    to("warmup_proportion", float, 0.1, "schedule.warmup_fraction"),
    _data_of(_QUESTIONS, "train_file", "train_data"),
    _data_of(_QUESTIONS, "predict_file", "eval_data"),
    to("doc_stride", int, None, "data.stride"),
    common.BF16_CONFIG,
    common.USE_HOROVOD,
    switch("cpu_only", common.ON_CPU),
    switch("deterministic_run", common.DETERMINISTIC),
    *no_effect("the data says whether questions may be unanswerable", switches=["version_2_with_negative"]),
]
_CLASSIFIER_FLAGS = [
    _data_of("classification", "data_dir", "data_dir"),
    *no_effect("the columns of a GLUE task are recognised from its files", values=["task_name"]),
]
_PRETRAINING_FLAGS = [
    to("num_train_steps", int, None, "steps"),
    to("num_warmup_steps", int, None, "schedule.warmup_steps"),
    *no_effect("the records, or else --set data.chosen_share, say what is masked", values=["max_predictions_per_seq"]),
]
_OPTIMIZERS = {"lamb": {"optimizer.name": "lamb"}, "adam": {"optimizer.name": "adamw"}}
_SCALED_RATE = to("learning_rate", float, 5e-5, "learning_rate", common.times_ranks)

BERT = Script(
    "run_pretraining.py, run_squad.py and run_classifier.py for BERT",
    {"model": "bert"},
    [
        *_GOOGLE_FLAGS,
        *_CLASSIFIER_FLAGS,
        *_PRETRAINING_FLAGS,
        _architecture("bert_config_file"),
        to("vocab_file", str, None, "data.tokenizer"),
        _SCALED_RATE,
        to("num_train_epochs", float, 3, "epochs"),
        to("save_checkpoints_steps", int, 1000, "checkpoint_steps"),
        _data_of(_PRETRAINING, "input_files_dir", "train_data"),
        _data_of(_PRETRAINING, "eval_files_dir", "eval_data"),
        to("num_accumulation_steps", int, None, "accumulation_steps"),
        choice("optimizer_type", None, _OPTIMIZERS),
        switch("horovod", common.HOROVOD),
        switch("amp", {"dtype": "fp16"}),
        switch("use_xla", {"jit": "on"}),
        to("profile", str, None, "profile_steps"),
        *no_effect(common.ALWAYS_DONE, switches=["allreduce_post_accumulation"]),
        *no_effect(common.IN_RUN_FOLDER, values=["dllog_path"]),
        *no_effect(common.ALWAYS_RESUMES, switches=["resume"]),
        *no_effect(
            "packed records are recognised, and the batch counts their rows",
            values=["avg_seq_per_pack"],
            switches=["enable_packed_data_mode"],
        ),
    ],
    _finish_bert,
)

DISTILBERT = Script(
    "run_squad.py for DistilBERT",
    {"model": "distilbert"},
    [
        *_GOOGLE_FLAGS,
        _architecture("distilbert_config_file"),
        to("vocab_file", str, None, "data.tokenizer"),
        _SCALED_RATE,
        to("num_train_epochs", float, 2, "epochs"),
    ],
    _finish_distilbert,
)

ALBERT = Script(
    "run_squad_v1.py, run_classifier.py and run_pretraining.py for ALBERT",
    {"model": "albert"},
    [
        *_GOOGLE_FLAGS,
        *_CLASSIFIER_FLAGS,
        *_PRETRAINING_FLAGS,
        _architecture("albert_config_file"),
        _data_of(_PRETRAINING, "input_file", "train_data"),
        to("learning_rate", float, 5e-5, "learning_rate"),
        to("num_train_epochs", float, 3, "epochs"),
        to("train_steps", int, None, "steps"),
        to("train_step", int, None, "steps"),
        to("warmup_step", int, None, "schedule.warmup_steps"),
        to("save_checkpoints_steps", int, 5000, "checkpoint_steps"),
        *no_effect(_FROM_CHECKPOINT, values=["spm_model_file", "vocab_file"]),
        *no_effect(
            "converted data is kept in the cache",
            values=["train_feature_file", "predict_feature_file", "predict_feature_left_file"],
        ),
    ],
    _finish_albert,
)

ELECTRA = Script(
    "run_pretraining.py and run_tf_squad.py for ELECTRA",
    {"model": "electra"},
    [
        *_MODES,
        choice("model_size", None, {"base": {"model": "electra_base"}}),
        _data_of(_PRETRAINING, "pretrain_tfrecords", "train_data"),
        to("results_dir", str, None, "model_dir"),
        switch("phase2", {"recipe": "phase2"}),
        to("train_batch_size", int, None, "per_device_batch_size"),
        to("max_seq_length", int, None, "data.max_length"),
        to("num_train_steps", int, None, "steps"),
        to("num_warmup_steps", int, None, "schedule.warmup_steps"),
        to("learning_rate", float, None, "learning_rate"),
        to("gradient_accumulation_steps", int, None, "accumulation_steps"),
        choice("optimizer", "adam", _OPTIMIZERS),
        to("save_checkpoints_steps", int, None, "checkpoint_steps"),
        to("restore_checkpoint", str, None, "weights", lambda path, _: None if path == "latest" else path),
        switch("use_hpu", common.ON_HPU),
        switch("bfloat16", {"dtype": "bf16"}),
        switch("hmp", {"dtype": "bf16"}),
        to("seed", int, 42, "seed"),
        to("electra_model", str, None, "weights"),
        to("init_checkpoint", str, None, "weights"),
        _data_of(_QUESTIONS, "data_dir", "data_dir"),
        to("output_dir", str, None, "model_dir"),
        to("num_train_epochs", float, 3, "epochs"),
        to("max_steps", int, None, "steps", common.unless_zero),
        *no_effect("the run folder has the name that it is given", values=["model_name"]),
        *no_effect("SQuAD's scores are computed at each evaluation", values=["eval_script"]),
    ],
    _finish_encoder,
)

_TRANSFORMER_WIDTHS = {"transformer_big": 1024, "transformer_base": 512, "transformer_tiny": 128}
_TRANSFORMER_WARMUP_STEPS = 8000
_TRANSFORMER_HPARAMS = [
    to("batch_size", int, None, "data.max_batch_tokens"),
    to("learning_rate_constant", float, None, "rate_constant"),
]


def _transformer_hparams(text: str, line: Line) -> Settings:
    return common.translate_keys(common.key_value_pairs(text, "hparams"), _TRANSFORMER_HPARAMS, "--hparams", line)


def _decode_to(path: str, _: Line) -> Settings:
    return {"output": str(common.predictions_beside(Path(path))), "text_file": path}


def _finish_transformer(settings: Settings, _: Line) -> None:
    """The script's rate peaks at the end of the warm-up."""
    if "text_file" in settings and "input" not in settings:
        raise UsageError("--decode_to_file needs --decode_from_file")
    constant = settings.pop("rate_constant")
    settings["learning_rate"] = constant / math.sqrt(_TRANSFORMER_WARMUP_STEPS * _TRANSFORMER_WIDTHS[settings["model"]])


TRANSFORMER = Script(
    "trainer.py and decoder.py for the Transformer",
    {"model": "transformer_big", "rate_constant": 2.0},
    [
        to("data_dir", str, None, "data_dir"),
        to("output_dir", str, None, "model_dir"),
        choice("model", None, {"transformer": {}}),
        choice("hparams_set", None, {name: {"model": name} for name in _TRANSFORMER_WIDTHS}),
        special("hparams", str, None, "use --set data.max_batch_tokens and --learning_rate", _transformer_hparams),
        to("train_steps", int, 300_000, "steps"),
        to("local_eval_frequency", int, 1000, "checkpoint_steps"),
        choice(
            "schedule",
            None,
            {"evaluate": common.EVALUATE, "train": {}, "train_and_evaluate": {}, "continuous_train_and_eval": {}},
        ),
        switch("use_hpu", common.ON_HPU),
        switch("use_bf16", {"dtype": "bf16"}),
        common.USE_HOROVOD,
        to("random_seed", int, None, "seed"),
        special(
            "decode_from_file",
            str,
            None,
            "use `tf-examples predict`",
            lambda path, _: {**common.PREDICT, "input": path},
        ),
        special("checkpoint_path", str, None, "use --model_dir", lambda path, _: {"model_dir": path}),
        special("decode_to_file", str, None, "use `tf-examples predict` with --output, a folder", _decode_to),
        *no_effect("the records and the vocabulary are found in --data_dir", values=["problem"]),
        *no_effect(common.ALWAYS_SAVES, switches=["no_checkpoints"]),
        *no_effect(common.PROFILE_NEEDS_STEPS, switches=["profile"]),
        *no_effect("the order of the examples always follows from the seed", switches=["deterministic_dataset"]),
    ],
    _finish_transformer,
)


T5 = Script(
    "train.py for T5",
    {"model": "t5", "weights": "google-t5/t5-base"},
    [
        to("data_dir ds", str, "/data/huggingface", "data_dir"),
        to("model_dir", str, None, "model_dir"),
        common.dtype("dtype d", "bf16"),
        to("batch_size b", int, 16, "per_device_batch_size"),
        to("lr", float, 0.001, "learning_rate"),
        to("epochs e", float, 1, "epochs"),
        to("steps s", int, None, "max_steps_per_epoch"),
        to("val_batch_size", int, 10, "eval_batch_size"),
        common.NO_HPU,
        switch("no_dropout", {"model.dropout": 0, "model.inner_dropout": 0}),
        *no_effect(common.ALWAYS_SAVES, switches=["no_checkpoints nc"]),
        *no_effect(common.ALWAYS_EVALUATES, switches=["no_eval"]),
        *no_effect("the order of the examples always follows from the seed", switches=["deterministic_dataset"]),
    ],
)
