"""GPT-2 (Radford et al., 2019): a decoder alone, in which each token sees only the tokens before it."""

from __future__ import annotations

import functools

import keras
from keras import layers

from ..convert.gpt2 import ADJUSTABLE, load_gpt2, stored_arguments
from ..convert.load_report import LoadReport, set_load_report
from ..convert.stored_arguments import checkpoint_decides
from ..layers.attention import TransformerBlock, normal
from ..layers.decoder import CausalLayout, TokenTable
from ..registry import Weights, register
from . import names

TASKS = ("language_modeling", "features")
POSITION_DEVIATION = 0.01


@register("gpt2")
@checkpoint_decides(stored_arguments, adjustable=ADJUSTABLE)
def GPT2(
    weights: Weights = None,
    *,
    task: str = "language_modeling",
    vocab_size: int = 50_257,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int | None = None,
    max_positions: int = 1024,
    activation: str = "gelu_new",
    epsilon: float = 1e-5,
    scale_scores: bool = True,
    tie_embeddings: bool = True,
    dropout: float = 0.1,
    attention_dropout: float = 0.1,
    embedding_dropout: float = 0.1,
) -> keras.Model:
    """Build GPT-2. The defaults are its smallest size, with 124 million weights.

    Args:
        weights: A Hugging Face name or folder, a run folder or a weights file. A checkpoint decides the arguments from
            `vocab_size` on. Only the dropout rates may differ from its own.
        task: `language_modeling`, or `features` for the model without its output layer.
        vocab_size: The number of tokens.
        width: The width of the embeddings and the blocks.
        depth: The number of blocks.
        heads: The number of attention heads.
        hidden: The width inside a block's feed-forward network. By default it is four times `width`.
        max_positions: The most tokens that the model reads at once, which is its context.
        activation: `gelu_new`, `gelu` or `relu`.
        epsilon: The epsilon of layer normalization.
        scale_scores: Whether attention scores are divided by the square root of the head size.
        tie_embeddings: Whether the output layer is the table of token embeddings, or has weights of its own.
        dropout: The dropout rate of each branch of a block.
        attention_dropout: That of the attention weights.
        embedding_dropout: That of the embeddings.

    Returns:
        A model that takes a dictionary of `token_ids` and `mask`, each [batch, length]. The mask is 0 at padding, which
        may be on either side. It gives the float32 logits of the token after each one, [batch, length, vocabulary], or
        as `features` the normalized output of the last block, [batch, length, width].

    Example:
        >>> model = GPT2("distilbert/distilgpt2")
        >>> model({"token_ids": np.array([[15496, 995]]), "mask": np.array([[1, 1]])}).shape
        (1, 2, 50257)
    """
    if task not in TASKS:
        raise ValueError(f"the task should be {' or '.join(TASKS)}, not {task}")
    inputs = {name: keras.Input([None], dtype="int32", name=name) for name in (names.TOKEN_IDS, names.MASK)}
    positions, bias = CausalLayout(name=names.LAYOUT)(inputs[names.MASK])
    tokens = TokenTable(vocab_size, width, name=names.EMBEDDINGS)
    position_table = layers.Embedding(max_positions, width, normal(POSITION_DEVIATION), name=names.POSITIONS)
    x = layers.Add(name="embeddings_sum")([tokens(inputs[names.TOKEN_IDS]), position_table(positions)])
    x = layers.Dropout(embedding_dropout, name="embeddings_dropout")(x)

    for number in range(depth):
        block = TransformerBlock(
            heads,
            hidden or 4 * width,
            activation=activation,
            dropout=dropout,
            attention_dropout=attention_dropout,
            norm_first=True,
            epsilon=epsilon,
            scale_scores=scale_scores,
            name=f"{names.BLOCK_PREFIX}{number}",
        )
        x = block(x, bias)
        _shrink_branches(block, depth)
    x = layers.LayerNormalization(epsilon=epsilon, name=names.LAST_NORM)(x)

    if task == "language_modeling":
        output_table = tokens if tie_embeddings else TokenTable(vocab_size, width, name=names.OUTPUT_TABLE)
        x = output_table(x, scoring=True)
    model = keras.Model(inputs, x, name="gpt2")

    arguments = {
        "vocab_size": vocab_size,
        "width": width,
        "depth": depth,
        "heads": heads,
        "hidden": hidden or 4 * width,
        "max_positions": max_positions,
        "activation": activation,
        "epsilon": epsilon,
        "scale_scores": scale_scores,
        "tie_embeddings": tie_embeddings,
        "dropout": dropout,
        "attention_dropout": attention_dropout,
        "embedding_dropout": embedding_dropout,
    }
    set_load_report(model, LoadReport(arguments))
    if weights is not None:
        load_gpt2(model, weights)
    return model


def _shrink_branches(block: TransformerBlock, depth: int) -> None:
    """The paper divides the first weights that end a branch by the root of the number of branches, which add up."""
    for projection in (block.attentions[0].out, block.contract):
        projection.kernel.assign(projection.kernel * (2 * depth) ** -0.5)


register("gpt2_small")(functools.partial(GPT2, width=768, depth=12, heads=12))
register("gpt2_medium")(functools.partial(GPT2, width=1024, depth=24, heads=16))
register("gpt2_large")(functools.partial(GPT2, width=1280, depth=36, heads=20))
register("gpt2_xl")(functools.partial(GPT2, width=1600, depth=48, heads=25))
register("distilgpt2")(functools.partial(GPT2, width=768, depth=6, heads=12))
