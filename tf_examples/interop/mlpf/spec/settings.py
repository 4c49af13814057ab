"""Gathers one model's settings from `particleflow_spec.yaml`, and finds the samples that they name."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tf_examples.config.trees import Tree
from tf_examples.errors import UsageError, suggest
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.samples import Sample

# An experiment's folder keeps a copy of the file under this name.
COPY_IN_EXPERIMENT = "particleflow_spec.yaml"

_REFERENCE = re.compile(r"\$\{([^}]+)\}")
_MOST_REFERENCES = 20
# `--pipeline` keeps the last config of this sample, unless `data_config` chooses others.
_PIPELINE_SAMPLES = {"cms": "cms_pf_ttbar", "cld": "cld_edm_ttbar_pf", "clic": "clic_edm_ttbar_pf"}
_PIPELINE_CONFIG = "10"
_SAMPLE_KEYS = ("name", "version", "splits", "batch_size")

# The keys that are honoured, or else refused by name where their value cannot be.
_TRANSLATED = {
    "": "dataset data_dir data_config gpus dtype compile load relaxed_load num_steps patience checkpoint_freq val_freq "
    "tensorboard_step_freq batch_size gpu_batch_multiplier ntrain nvalid ntest make_plots comet optimizer lr "
    "weight_decay lr_schedule lr_schedule_config.onecycle.pct_start test_datasets raytune.*",
    "regression_loss_weights.": "pt eta sin_phi cos_phi energy",
    "train_datasets.*.": "batch_size samples",
    "validation_datasets.*.": "batch_size samples",
    "model.": "type input_encoding learned_representation_mode pt_mode eta_mode sin_phi_mode cos_phi_mode energy_mode "
    "trainable task_queries backbone.mode backbone.num_convs",
    "model.attention.": "num_convs num_heads head_dim activation layernorm use_pre_layernorm save_attention "
    "export_onnx_fused dropout_ff dropout_conv_id_mha dropout_conv_id_ff dropout_conv_reg_mha dropout_conv_reg_ff",
}
# These choose among PyTorch's ways to compute the same thing.
PYTORCH_KEYS = (
    "num_workers",
    "prefetch_factor",
    "max_open_readers",
    "sort_data",  # attention does not depend on the order of the elements
    "pad_to_multiple_elements",
    "model.attention.attention_type",
    "model.attention.use_jagged_attention",
    "model.attention.use_flash_attn_varlen",
)
_WITHOUT_EFFECT = (
    # particleflow's workflow reads these to ask Slurm for a job. Its `pipeline.py` does not.
    *("backend", "threads", "gpu_type", "mem_per_gpu_mb", "slurm_partition", "slurm_runtime"),
    # These count only with `comet`, another schedule or another type of model, which are all refused.
    *("comet_offline", "comet_name", "comet_step_freq", "lr_schedule_config.reduce_lr_on_plateau.*"),
    *("model.gnnlsh.*", "model.hept.*", "model.heptv2.*", "model.litept.*"),
)
KNOWN_KEYS = (
    *(start + end for start, ends in _TRANSLATED.items() for end in ends.split()),
    *PYTORCH_KEYS,
    *_WITHOUT_EFFECT,
)


def read_settings(
    path: str, model_name: str, production_name: str, changes: Mapping[str, Any], is_pipeline: bool = False
) -> Parameters:
    """Return a model's settings under the keys that the job line uses for them.

    Args:
        path: The file.
        model_name: One of its `models`, which is laid over their `defaults`.
        production_name: One of its `productions`, which says where the data is.
        changes: The settings of the job line, under dotted keys.
        is_pipeline: Whether `--pipeline` asks for a short check in place of the real job.
    """
    spec = _with_site(Parameters.read(path))
    if "train_test_datasets" in spec.tree:
        raise UsageError(f"{path} is in the format of particleflow 1.6. Run `tf-examples mlpf train --config FILE`")
    models = spec.get("models", kind=dict)
    defaults = spec.get("models.defaults", {}, kind=dict)
    model = _entry(spec, "--model-name", model_name, {name: models[name] for name in models if name != "defaults"})
    production = _entry(spec, "--production-name", production_name, spec.get("productions", kind=dict))

    own = Parameters(spec.path, spec.text, {"dataset": production.get("type"), **defaults, **model})
    tree = {**own.tree, **own.get("hyperparameters", {}, kind=dict), "model": own.get("architecture", kind=dict)}
    for key in ("hyperparameters", "architecture"):
        tree.pop(key, None)
    if production.get("workspace_dir"):
        tree.setdefault("data_dir", f"{production['workspace_dir']}/tfds")
    settings = Parameters(spec.path, spec.text, tree).with_values(changes)
    settings.refuse_unknown_keys(KNOWN_KEYS)

    paths = {key: settings.get(key, None, kind=str) for key in ("data_dir", "load", "raytune.local_dir")}
    settings = settings.with_values({key: _expanded(text, spec) for key, text in paths.items() if text})
    return _as_pipeline(settings) if is_pipeline else settings


def _with_site(spec: Parameters) -> Parameters:
    """The variable `PF_SITE` chooses whose paths the file uses."""
    site = os.environ.get("PF_SITE")
    if not site or not spec.get("project.sites", None):
        return spec
    chosen = _entry(spec, "PF_SITE", site, spec.get("project.sites", kind=dict))
    return spec.with_values({f"project.{key}": value for key, value in chosen.items()})


def _entry(spec: Parameters, flag: str, name: str, entries: Tree) -> Tree:
    if name not in entries:
        raise UsageError(f"{flag}: {spec.path} has no {name}; {suggest(name, map(str, entries))}")
    if not isinstance(entries[name], dict):
        raise spec.error(name, "should hold `key: value` lines")
    return entries[name]


def _expanded(text: str, spec: Parameters) -> str:
    """Replace each `${dotted.key}` with the file's value for it, which may hold more of them."""
    for _ in range(_MOST_REFERENCES):
        reference = _REFERENCE.search(text)
        if not reference:
            return text
        text = text.replace(reference[0], spec.get(reference[1], kind=str), 1)
    raise UsageError(f"{spec.path}: a path needs more than the limit of {_MOST_REFERENCES} ${{...}} references")


def _as_pipeline(settings: Parameters) -> Parameters:
    changes: Tree = {"model.attention.num_convs": 1, "model.attention.num_heads": 2, "model.attention.head_dim": 2}
    detector = settings.get("dataset", kind=str)
    if detector == "cld":
        changes["gpu_batch_multiplier"] = 8
    for group in groups(settings, "train_datasets"):
        for entry in _entries(group, "samples"):
            if entry.get("name") == _PIPELINE_SAMPLES.get(detector):
                samples = [entry.tree if _chosen_configs(settings) else {**entry.tree, "splits": [_PIPELINE_CONFIG]}]
                only_group = {"physical": {"batch_size": group.get("batch_size", None), "samples": samples}}
                changes |= {"train_datasets": only_group, "validation_datasets": only_group, "test_datasets": samples}
    return settings.with_values(changes)


def groups(settings: Parameters, key: str) -> list[Parameters]:
    """Return the sections of `train_datasets` or `validation_datasets`. Each is batched by itself."""
    return [settings.section(f"{key}.{name}") for name in settings.get(key, kind=dict)]


def grouped_samples(settings: Parameters, key: str) -> list[Sample]:
    """Return the samples of `train_datasets` or `validation_datasets`, each with its group's batch."""
    samples = []
    for group in groups(settings, key):
        batch_size = group.positive("batch_size", settings.positive("batch_size", 1))
        samples += [_sample(settings, entry, batch_size) for entry in _entries(group, "samples")]
    if not samples:
        raise settings.error(key, "lists no sample")
    return samples


def predicted_samples(settings: Parameters, names: Sequence[str] = ()) -> list[Sample]:
    """Return the samples of `test_datasets`, or those of them that `--test-datasets` names."""
    samples = {}
    for entry in _entries(settings, "test_datasets"):
        sample = _sample(settings, entry, entry.positive("batch_size", 1), settings.positive("ntest", None))
        samples[sample.name] = sample
    for name in names:
        if name not in samples:
            raise UsageError(f"--test-datasets: {name} is not one of the model's; {suggest(name, samples)}")
    return [samples[name] for name in names or samples]


def _entries(section: Parameters, key: str) -> list[Parameters]:
    entries = []
    for tree in section.get(key, [], kind=list):
        if not isinstance(tree, dict):
            raise section.error(key, f"should list a name, a version and splits for each sample, not {tree!r}")
        entry = Parameters(section.path, section.text, tree)
        entry.refuse_unknown_keys(_SAMPLE_KEYS)
        entries.append(entry)
    return entries


def _sample(settings: Parameters, entry: Parameters, batch_size: int, events: int | None = None) -> Sample:
    """The file's `splits` are the configs of TensorFlow Datasets, and `data_config` chooses among them."""
    name = entry.get("name", kind=str)
    version = entry.get("version", None, kind=str)
    configs = [str(config) for config in entry.get("splits", kind=list)]
    chosen = _chosen_configs(settings) or configs
    kept = [config for config in configs if config in chosen]
    if not kept:
        raise settings.error("data_config", f"leaves none of the splits of {name}, which are {', '.join(configs)}")
    parts = tuple(f"{name}/{config}:{version}" if version else f"{name}/{config}" for config in kept)
    device_batch_size = batch_size * settings.positive("gpu_batch_multiplier", 1)
    return Sample(name, parts, settings.get("data_dir", None, kind=str), events, device_batch_size)


def _chosen_configs(settings: Parameters) -> list[str]:
    chosen = settings.get("data_config", [])
    configs = chosen if isinstance(chosen, list) else str(chosen).split(",")
    return [str(config).strip() for config in configs]
