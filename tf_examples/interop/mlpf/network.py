"""Translates the network of a version 1.6 configuration into the recipe's `model` section."""

from __future__ import annotations

from tf_examples.config.trees import Tree
from tf_examples.interop.mlpf.configuration import HEADS
from tf_examples.interop.mlpf.parameters import Parameters

_SCHEMA_OF_WIDTH = {17: "clic", 15: "clic_hits", 42: "cms", 12: "delphes"}


def model_section(file: Parameters) -> Tree:
    """Return the model's name and its arguments."""
    network = file.section("parameters")
    name = network.translate("model", {"gnn_dense": "mlpf_gnn_dense", "transformer": "mlpf_transformer"})
    common = {"name": name, "schema": _schema(file), "heads": _heads(network.section("output_decoding"))}
    if name == "mlpf_transformer":
        return common | _transformer(network)
    return common | _gnn_dense(network, scale_inputs=file.get("setup.use_normalizer", True, kind=bool))


def _schema(file: Parameters) -> str:
    """The number of features names the detector, and the other keys that describe it must agree."""
    schema = file.translate("dataset.num_input_features", _SCHEMA_OF_WIDTH)
    is_cms = schema == "cms"
    agreeing = {
        "dataset.schema": [schema.removesuffix("_hits")],
        "dataset.num_input_classes": [12 if is_cms else 3],
        "dataset.num_output_classes": [8 if is_cms else 6],
        # These two are the same encoding.
        "parameters.input_encoding": ["cms"] if is_cms else ["clic", "default"],
    }
    for key, values in agreeing.items():
        file.one_of(key, values, values[0])
    return schema


def _heads(decoding: Parameters) -> Tree:
    return {
        "widths": {head: _head_widths(decoding, head) for head in HEADS},
        "activation": decoding.get("activation", "elu"),
        "dropout": decoding.get("dropout", 0.0, kind=float),
        "layer_norm": decoding.get("layernorm", False, kind=bool),
        "use_classes": decoding.get("regression_use_classification", True, kind=bool),
        "momentum": "pt_correction" if decoding.get("pt_as_correction", False, kind=bool) else "direct",
    }


def _head_widths(decoding: Parameters, head: str) -> list[int]:
    first_width = decoding.get(f"{head}_hidden_dim", kind=int)
    layers = decoding.get(f"{head}_num_layers", kind=int)
    if decoding.get(f"{head}_dim_decrease", True, kind=bool):
        return [first_width // 2**number for number in range(layers)]
    return [first_width] * layers


def _transformer(network: Parameters) -> Tree:
    return {
        "width": network.get("hidden_dim", 256, kind=int),
        "attention_heads": network.get("num_heads", 8, kind=int),
        "random_features": network.get("num_random_features", 256, kind=int),
        "encoder_blocks": network.get("num_layers_encoder", 4, kind=int),
        "id_blocks": network.get("num_layers_decoder_cls", 4, kind=int),
        "regression_blocks": network.get("num_layers_decoder_reg", 4, kind=int),
    }


def _gnn_dense(network: Parameters, scale_inputs: bool) -> Tree:
    block = network.section("combined_graph_layer")
    block.one_of("kernel.type", ["NodePairGaussianKernel"])
    block.one_of("node_message.type", ["GHConvDense"])
    network.one_of("do_node_encoding", [True], True)
    network.one_of("debug", [False], False)
    hidden_widths = [block.positive("ffn_dist_hidden_dim")] * block.get("ffn_dist_num_layers", 2, kind=int)
    return {
        "width": block.positive("node_message.output_dim"),
        "encoder_width": network.positive("node_encoding_hidden_dim"),
        "encoder_activation": network.get("activation", "gelu"),
        "encoder_dropout": network.get("dropout", 0.0, kind=float),
        "id_blocks": network.get("num_graph_layers_id", kind=int),
        "regression_blocks": network.get("num_graph_layers_reg", kind=int),
        "distance_widths": [*hidden_widths, block.positive("distance_dim")],
        "distance_activation": block.get("dist_activation", "linear"),
        "activation": block.get("activation", "elu"),
        "layer_norm": block.get("layernorm", False, kind=bool),
        "dropout": block.get("dropout", 0.0, kind=float),
        "concatenate": network.translate("node_update_mode", {"additive": False, "concat": True}, "additive"),
        "skip_connection": network.get("skip_connection", False, kind=bool),
        "scale_inputs": scale_inputs,
        "graph": {
            "messages": block.positive("num_node_messages"),
            "bin_size": block.positive("bin_size"),
            "max_bins": block.positive("max_num_bins"),
            "distance_scale": block.get("kernel.dist_mult", 0.1, kind=float),
            "distance_norm": block.get("kernel.dist_norm", "l2"),
            "clip_low": block.get("kernel.clip_value_low", 0.0, kind=float),
            "normalize_degrees": block.get("node_message.normalize_degrees", False, kind=bool),
            "activation": block.get("node_message.activation", "elu"),
        },
    }
