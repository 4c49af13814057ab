"""What a configuration of version 1.6 may hold, and which data sets it names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf_examples.config.stored import CONFIG_FILE
from tf_examples.errors import UsageError
from tf_examples.interop.mlpf.parameters import Parameters
from tf_examples.interop.mlpf.samples import Sample

# An experiment's folder keeps a copy of the YAML file under this name.
COPY_IN_EXPERIMENT = "particleflow.yaml"
HEADS = ("id", "charge", "pt", "eta", "phi", "energy")
MOMENTUM_TERMS = ("pt", "eta", "sin_phi", "cos_phi", "energy")

_DEFAULT_VALIDATION_EVENTS = 2000
# `--customize=pipeline_test` keeps the one of these data sets that the file has, with this batch.
_PIPELINE_TEST_BATCHES = {"cms_pf_ttbar": 2, "clic_edm_ttbar_pf": 5, "clic_edm_ttbar_hits_pf": 1}

# The keys of each section that are honoured, or else refused by name where their value cannot be.
_TRANSLATED = {
    "": "backend do_checkpoint_callback do_validation_callback validation_dataset validation_batch_size "
    "validation_num_events evaluation_jet_algo tensorflow.eager",
    "dataset.": "schema target_particles num_input_features num_input_classes num_output_classes cls_weight_by_pt "
    "reg_weight_by_pt enable_tfds_caching",
    "loss.": "classification_loss_coef cls_loss.type cls_loss.from_logits cls_loss.gamma cls_loss.alpha "
    "charge_loss_coef charge_loss.type charge_loss.from_logits event_loss event_loss_coef met_loss",
    **{f"loss.{term}_loss": "_coef .type .delta" for term in (*MOMENTUM_TERMS, "met")},
    "setup.": "weights lr num_epochs dtype trainable lr_schedule optimizer horovod_enabled cls_output_as_logits "
    "use_normalizer",
    "batching.": "bucket_by_sequence_length batch_multiplier",
    "optimizer.": "adam.amsgrad adamw.amsgrad adamw.weight_decay sgd.nesterov sgd.momentum",
    "exponentialdecay.": "decay_steps decay_rate staircase",
    "onecycle.": "mom_min mom_max warmup_ratio div_factor final_div",
    "parameters.": "model input_encoding node_update_mode do_node_encoding node_encoding_hidden_dim activation dropout "
    "num_graph_layers_id num_graph_layers_reg skip_connection debug hidden_dim num_heads num_random_features "
    "num_layers_encoder num_layers_decoder_cls num_layers_decoder_reg",
    "parameters.combined_graph_layer.": "bin_size max_num_bins distance_dim layernorm dropout activation "
    "dist_activation ffn_dist_num_layers ffn_dist_hidden_dim num_node_messages kernel.type kernel.dist_mult "
    "kernel.clip_value_low kernel.dist_norm node_message.type node_message.output_dim node_message.activation "
    "node_message.normalize_degrees",
    "parameters.output_decoding.": "activation regression_use_classification dropout pt_as_correction layernorm "
    "mask_reg_cls0",
    **{f"parameters.output_decoding.{head}_": "hidden_dim num_layers dim_decrease" for head in HEADS},
    "callbacks.": "plot_freq tensorboard.dump_history tensorboard.hist_freq tensorboard.profile_batch",
    "train_test_datasets.*.": "batch_per_gpu event_pad_size datasets",
    "evaluation_datasets.*.": "batch_size num_events",
    "datasets.*.": "version data_dir",
    # The commands of these names read them.
    "hypertune.": "*",
    "raytune.": "*",
}
_WITHOUT_EFFECT = (
    # particleflow's own commands never read these.
    "setup.train",
    "dataset.padded_num_elem_size",
    "batching.bucket_batch_sizes",
    "optimizer.adam.pcgrad",
    "sample_weights.*",
    "timing.*",
    "datasets.*.manual_dir",
    # It hands this to a callback that saves every epoch, whatever the metric.
    "callbacks.checkpoint.monitor",
    # A shortcut to the same outputs, for events that fit into one bin.
    "setup.small_graph_opt",
    # Which layers were frozen when weights were saved. Here a file loads either way.
    "setup.weights_config",
    # Its folder for step counts and input scales. Here the first are worked out, and the second are in the model.
    "cache",
)
KNOWN_KEYS = (*(start + end for start, ends in _TRANSLATED.items() for end in ends.split()), *_WITHOUT_EFFECT)


def read_configuration(path: str | Path | None, customize: str | None = None) -> Parameters:
    """Read the file of `--config`, and apply `--customize`."""
    if not path:
        raise UsageError("--config is missing; parameters/clic-test.yaml is an example")
    if customize not in (None, "pipeline_test"):
        raise UsageError(f"--customize={customize}: the only preset is pipeline_test")
    path = Path(path)
    # particleflow gives its copy the name that the run's own recipe has here.
    if path.name == CONFIG_FILE and path.with_name(COPY_IN_EXPERIMENT).is_file():
        path = path.with_name(COPY_IN_EXPERIMENT)
    file = Parameters.read(path)
    if "productions" in file.tree:
        raise UsageError(
            f"{path} is in the format of particleflow 3, and --config takes that of version 1.6. Run "
            "`tf-examples mlpf --spec-file FILE --production NAME --model-name NAME train`"
        )
    file.one_of("backend", ["tensorflow"], "tensorflow")
    file.refuse_unknown_keys(KNOWN_KEYS)
    return _as_pipeline_test(file) if customize else file


def _as_pipeline_test(file: Parameters) -> Parameters:
    """Keep ttbar alone, in small batches, with one identification block and two batches of physics."""
    changes: dict[str, Any] = {"batching.bucket_by_sequence_length": False, "parameters.num_graph_layers_id": 1}
    for name, batch_size in _PIPELINE_TEST_BATCHES.items():
        if name in file.get("datasets", {}, kind=dict):
            group = file.get("train_test_datasets.physical", {}, kind=dict)
            changes |= {
                "train_test_datasets": {"physical": {**group, "datasets": [name], "batch_per_gpu": batch_size}},
                "validation_dataset": name,
                "validation_batch_size": batch_size,
                "evaluation_datasets": {name: {"batch_size": batch_size}},
            }
    file = file.with_values(changes)
    return file.with_values({"validation_num_events": 2 * file.positive("validation_batch_size", 5)})


def with_data_dir(file: Parameters, data_dir: str | None) -> Parameters:
    """Return the file with all its data sets in another folder, if one is given."""
    if data_dir is None:
        return file
    return file.with_values({f"datasets.{name}.data_dir": data_dir for name in file.get("datasets", {}, kind=dict)})


def training_groups(file: Parameters) -> list[Parameters]:
    """Return the sections of `train_test_datasets` that list a data set. Each is batched by itself."""
    groups = [file.section(f"train_test_datasets.{name}") for name in file.get("train_test_datasets", kind=dict)]
    filled = [group for group in groups if group.get("datasets", [], kind=list)]
    if not filled:
        raise file.error("train_test_datasets", "lists no data set")
    return filled


def batches_by_length(file: Parameters) -> bool:
    """Return whether an event's length decides the size of its batch, in place of its group."""
    return file.get("batching.bucket_by_sequence_length", False, kind=bool)


def training_samples(file: Parameters) -> list[Sample]:
    """Return the data sets that are trained on, and whose test splits give the validation loss."""
    samples = []
    for group in training_groups(file):
        batch_size = None if batches_by_length(file) else group.positive("batch_per_gpu")
        samples += [_sample(file, str(name), batch_size=batch_size) for name in group.get("datasets")]
    return samples


def validation_sample(file: Parameters) -> Sample:
    """Return the data set in which the physics is measured during training."""
    events = _event_limit(file, "validation_num_events", _DEFAULT_VALIDATION_EVENTS)
    return _sample(file, file.get("validation_dataset", kind=str), events, file.positive("validation_batch_size", None))


def evaluation_samples(file: Parameters) -> list[Sample]:
    """Return the data sets that `evaluate` predicts."""
    samples = []
    for name in file.get("evaluation_datasets", kind=dict):
        section = file.section(f"evaluation_datasets.{name}")
        events = _event_limit(section, "num_events", -1)
        samples.append(_sample(file, str(name), events, section.positive("batch_size", None)))
    return samples


def _sample(file: Parameters, name: str, events: int | None = None, batch_size: int | None = None) -> Sample:
    version = file.get(f"datasets.{name}.version", None, kind=str)
    data_dir = file.get(f"datasets.{name}.data_dir", None, kind=str)
    return Sample(name, (f"{name}:{version}" if version else name,), data_dir, events, batch_size)


def _event_limit(file: Parameters, key: str, default: int) -> int | None:
    """particleflow reads all events where the number is -1 or 0."""
    count = file.get(key, default, kind=int)
    return count if count > 0 else None
