"""MLPF's attention network and its loss in PyTorch, written for speed, as the peer of `mlpf_attention_speed.py`.

It takes the shortcuts that ours takes: a read-out makes no keys or values, and with `by_type` an element passes only
through the layers of its own type. The weights have particleflow's names. Element types are CLIC's, 1 and 2.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

TYPES = (1, 2)


class Network:
    """The network as a function of a `state_dict`.

    Args:
        weights: The `state_dict`, whose tensors become the parameters.
        head_size: The width of one attention head.
        by_type: Whether to pick out each type's elements. If not, every type's layers see all, and shapes stay fixed.
    """

    def __init__(self, weights: Mapping[str, Tensor], head_size: int, by_type: bool) -> None:
        self.weights = {name: torch.nn.Parameter(value.clone()) for name, value in weights.items()}
        self.head_size = head_size
        self.by_type = by_type
        self.blocks = sum(name.endswith("norm0.weight") for name in weights)

    def __call__(self, elements: Tensor, features: Tensor, anchors: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return `bid`, `id` and `momentum`. The encoder reads `features`, and `anchors` are those of `geometry`."""
        types = elements[..., 0]
        hidden = self.hidden(features, "nn0")
        slices = zip(*(tensor.chunk(len(TYPES)) for tensor in self.pair("nn0.4.")), strict=True)
        encoded = self.per_type(hidden, types, [lambda x, own=own: functional.linear(x, *own) for own in slices])

        x = encoded
        for number in range(self.blocks):
            asking = encoded if number == self.blocks - 1 else None
            x = self.block(x, types > 0, asking, anchors, f"backbone.{number}")
        identification = self.branch(x, types > 0, "classification")
        regression = self.branch(x, types > 0, "regression")

        def head_of_each_type(name: str) -> Tensor:
            heads = [lambda x, n=number: self.head(x, f"{name}.nn.{n}") for number in range(len(TYPES))]
            return self.per_type(regression, types, heads)[..., 0]

        angles = []
        for column, name in ((2, "nn_eta"), (3, "nn_sin_phi"), (4, "nn_cos_phi")):
            factor, offset = self.head(regression, f"{name}.nn").unbind(-1)
            angles.append(factor * elements[..., column] + offset)
        pt = head_of_each_type("nn_pt")
        massless = log_ratio(pt.detach().exp() * elements[..., 1] * angles[0].detach().cosh(), elements[..., 5])
        momentum = torch.stack([pt, *angles, massless + head_of_each_type("nn_energy").relu()], -1)
        return self.head(identification, "nn_binary_particle"), self.head(identification, "nn_pid"), momentum

    def pair(self, prefix: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{prefix}weight"], self.weights[f"{prefix}bias"]

    def dense(self, x: Tensor, name: str) -> Tensor:
        return functional.linear(x, *self.pair(f"{name}."))

    def norm(self, x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.pair(f"{name}."))

    def hidden(self, x: Tensor, name: str) -> Tensor:
        return self.norm(functional.elu(self.dense(x, f"{name}.0")), f"{name}.2")

    def head(self, x: Tensor, name: str) -> Tensor:
        return self.dense(self.hidden(x, name), f"{name}.4")

    def feed_forward(self, x: Tensor, norm: str, name: str) -> Tensor:
        hidden = functional.elu(self.dense(self.norm(x, norm), f"{name}.0"))
        return x + functional.elu(self.dense(hidden, f"{name}.2"))

    def per_type(self, x: Tensor, types: Tensor, branches: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
        pairs = zip(TYPES, branches, strict=True)
        if not self.by_type:
            return sum(branch(x) * (types == number)[..., None] for number, branch in pairs)
        rows = x.flatten(0, 1)
        places = []
        results = []
        for number, branch in pairs:
            places.append(torch.nonzero(types.flatten() == number)[:, 0])
            results.append(branch(rows.index_select(0, places[-1])))
        joined = rows.new_zeros(len(rows), results[0].shape[1]).index_copy(0, torch.cat(places), torch.cat(results))
        return joined.unflatten(0, types.shape)

    def block(self, x: Tensor, is_real: Tensor, asking: Tensor | None, anchors: Tensor | None, name: str) -> Tensor:
        width = x.shape[-1]
        weight, bias = self.pair(f"{name}.mha.in_proj_")
        normalised = self.norm(x, f"{name}.norm0")
        if asking is None:
            projections = functional.linear(normalised, weight, bias).chunk(3, -1)
        else:
            keys_and_values = functional.linear(normalised, weight[width:], bias[width:]).chunk(2, -1)
            projections = (functional.linear(asking, weight[:width], bias[:width]), *keys_and_values)
        if anchors is not None:
            is_learned = (torch.arange(width) % self.head_size >= 3).float()
            projections = (*(torch.addcmul(anchors, tensor, is_learned) for tensor in projections[:2]), projections[2])
        by_head = [tensor.unflatten(-1, (-1, self.head_size)).transpose(1, 2) for tensor in projections]
        mixed = functional.scaled_dot_product_attention(*by_head, attn_mask=is_real[:, None, None])
        x = x + self.dense(mixed.transpose(1, 2).flatten(2), f"{name}.mha.out_proj")
        return self.feed_forward(x, f"{name}.norm1", f"{name}.seq")

    def branch(self, x: Tensor, is_real: Tensor, name: str) -> Tensor:
        if f"{name}_query" not in self.weights:
            return self.norm(x, f"{name}_norm")
        readout = f"{name}_readout"
        weight, bias = (tensor.unflatten(0, (3, -1, self.head_size)) for tensor in self.pair(f"{readout}.mha.in_proj_"))
        query = weight[0] @ self.norm(self.weights[f"{name}_query"], f"{readout}.query_norm").flatten() + bias[0]
        probes = (query[..., None] * weight[1]).sum(1) * self.head_size**-0.5
        normalised = self.norm(x, f"{readout}.key_norm")
        scores = functional.linear(normalised, probes).transpose(1, 2).masked_fill(~is_real[:, None], -1e9)
        values = torch.einsum("ehw,hsw->ehs", scores.softmax(-1) @ normalised, weight[2]) + bias[2]
        x = x + self.dense(values.flatten(1), f"{readout}.mha.out_proj")[:, None]
        return self.norm(self.feed_forward(x, f"{readout}.post_norm", f"{readout}.ffn"), f"{name}_norm")


def log_ratio(above: Tensor, below: Tensor) -> Tensor:
    """Return ln(above / below), or 0 where that is not finite."""
    return torch.nan_to_num(torch.log(above / below), 0, 0, 0)


def loss(settings: Mapping[str, Any], outputs: Sequence[Tensor], elements: Tensor, truth: Tensor) -> Tensor:
    """Return the loss of a batch, under a recipe's `loss` section."""
    presence_logits, class_logits, momentum = outputs
    is_real = elements[..., 0] > 0
    classes = truth[..., 0].long()
    has_particle = classes > 0

    presence = functional.cross_entropy(presence_logits.transpose(1, 2), has_particle.long(), reduction="none")
    surprise = functional.cross_entropy(class_logits.transpose(1, 2), classes, reduction="none")
    focal = (1 - torch.exp(-surprise)) ** settings["focal_gamma"] * surprise * has_particle
    class_terms = settings["presence_weight"] * presence + settings["class_weight"] * focal
    total = (class_terms * (elements[..., 1] if settings["class_by_pt"] else is_real)).sum() / is_real.sum()

    weights = has_particle * (elements[..., 1] if settings["regression_by_pt"] else 1) / has_particle.sum()
    for name, predicted, column in zip(
        ("pt", "eta", "sin_phi", "cos_phi", "energy"), momentum.unbind(-1), range(2, 7), strict=True
    ):
        term = settings[name]
        is_ratio = name in ("pt", "energy")
        true = log_ratio(truth[..., column], elements[..., column - 1]) if is_ratio else truth[..., column]
        if term["kind"] == "huber":
            errors = functional.huber_loss(predicted, true, reduction="none", delta=term["delta"])
        else:
            errors = (predicted - true) ** 2
        total = total + term["weight"] * (errors * weights * (truth[..., 2].sqrt() if is_ratio else 1)).sum()
    return total
