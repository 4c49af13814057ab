"""particleflow's attention network and loss in float64 NumPy, for one event without padding, with no shortcut."""

import numpy as np
from scipy.special import log_softmax, softmax


def elu(x):
    return np.where(x > 0, x, np.expm1(np.minimum(x, 0)))


class NumpyAttention:
    def __init__(self, state_dict, head_size, types=(1, 2)):
        self.weights = {name: value.astype(float) for name, value in state_dict.items()}
        self.head_size = head_size
        self.types = types

    def dense(self, x, name):
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def norm(self, x, name):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def head(self, x, name):
        return self.dense(self.norm(elu(self.dense(x, f"{name}.0")), f"{name}.2"), f"{name}.4")

    def two_layers(self, x, name):
        return elu(self.dense(elu(self.dense(x, f"{name}.0")), f"{name}.2"))

    def attention(self, asking, seen, name):
        kernels, biases = (np.split(self.weights[f"{name}.mha.in_proj_{part}"], 3) for part in ("weight", "bias"))
        q, k, v = (x @ kernel.T + bias for x, kernel, bias in zip((asking, seen, seen), kernels, biases, strict=True))
        heads = [slice(start, start + self.head_size) for start in range(0, q.shape[1], self.head_size)]
        mixed = [softmax(q[:, head] @ k[:, head].T / self.head_size**0.5, axis=1) @ v[:, head] for head in heads]
        return self.dense(np.hstack(mixed), f"{name}.mha.out_proj")

    def branch(self, x, name):
        if f"{name}_query" in self.weights:
            readout = f"{name}_readout"
            query = self.norm(self.weights[f"{name}_query"][0], f"{readout}.query_norm")
            x = x + self.attention(query, self.norm(x, f"{readout}.key_norm"), readout)
            x = x + self.two_layers(self.norm(x, f"{readout}.post_norm"), f"{readout}.ffn")
        return self.norm(x, f"{name}_norm")

    def __call__(self, elements):
        def own(results):
            return sum(result * (elements[:, :1] == kind) for kind, result in zip(self.types, results, strict=True))

        x = encoded = self.head(elements, "nn0")
        if encoded.shape[1] > len(self.weights["nn0.0.bias"]):
            x = encoded = own(np.split(encoded, len(self.types), axis=1))
        blocks = sorted(name.removesuffix(".norm0.bias") for name in self.weights if name.endswith(".norm0.bias"))
        for name in blocks:
            normalised = self.norm(x, f"{name}.norm0")
            x = x + self.attention(encoded if name == blocks[-1] else normalised, normalised, name)
            x = x + self.two_layers(self.norm(x, f"{name}.norm1"), f"{name}.seq")
        classes, momenta = self.branch(x, "classification"), self.branch(x, "regression")

        a, r = (
            own([self.head(momenta, f"{name}.nn.{number}") for number in range(len(self.types))])[:, 0]
            for name in ("nn_pt", "nn_energy")
        )
        angles = []
        for column, name in enumerate(("eta", "sin_phi", "cos_phi"), 2):
            u, v = self.head(momenta, f"nn_{name}.nn").T
            angles.append(u * elements[:, column] + v)
        b = np.log(np.exp(a) * elements[:, 1] * np.cosh(angles[0]) / elements[:, 5]) + np.maximum(r, 0)
        momentum = np.stack([a, *angles, b], axis=1)
        return {
            "bid": self.head(classes, "nn_binary_particle"),
            "id": self.head(classes, "nn_pid"),
            "momentum": momentum,
        }


def numpy_losses(elements, truth, outputs):
    """The terms for rows of real elements, from any number of events. `truth` is in GeV."""
    classes = truth[:, 0].astype(int)
    found = classes > 0
    rows = np.arange(len(classes))
    log_p = log_softmax(outputs["id"], axis=1)[rows, classes][found]
    losses = {
        "presence": -10 * log_softmax(outputs["bid"], axis=1)[rows, found.astype(int)].mean(),
        "cls": -np.sum((1 - np.exp(log_p)) ** 2 * log_p) / len(rows),
    }
    true = truth[found, 2:7].astype(float)
    weights = np.tile([1, 0.01, 0.01, 0.01, 1], (len(true), 1))
    weights[:, [0, 4]] *= np.sqrt(true[:, :1])
    true[:, [0, 4]] = np.log(true[:, [0, 4]] / elements[found][:, [1, 5]])
    errors = np.mean(weights * (outputs["momentum"][found] - true) ** 2, axis=0)
    return losses | dict(zip(("pt", "eta", "sin_phi", "cos_phi", "energy"), errors, strict=True))
