"""Makes the tiny checkpoints in checkpoints/, each with some inputs and transformers' logits for them.

It needs the `peers` extra: python tests/parity/make_checkpoints.py
"""

from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers

FOLDER = Path(__file__).parent / "checkpoints"
VOCAB_SIZE = 24
COMMON = {"vocab_size": VOCAB_SIZE, "max_position_embeddings": 12}
BERT = {**COMMON, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 12}
CONFIGS = {
    "bert": BERT,
    "albert": {**BERT, "embedding_size": 6},
    "electra": {**BERT, "embedding_size": 6},
    "roberta": {**BERT, "type_vocab_size": 1},
    "distilbert": {**COMMON, "dim": 8, "n_layers": 2, "n_heads": 2, "hidden_dim": 12},
    "t5": {"vocab_size": VOCAB_SIZE, "d_model": 8, "d_kv": 3, "d_ff": 12, "num_layers": 2, "num_heads": 2},
}
ENCODERS = [
    ("bert", "pretraining", transformers.AutoModelForPreTraining),
    ("bert", "classification", transformers.AutoModelForSequenceClassification),
    ("bert", "question_answering", transformers.AutoModelForQuestionAnswering),
    ("albert", "pretraining", transformers.AutoModelForPreTraining),
    ("distilbert", "pretraining", transformers.AutoModelForMaskedLM),
    ("roberta", "pretraining", transformers.AutoModelForMaskedLM),
    ("electra", "classification", transformers.AutoModelForSequenceClassification),
]


def random_model(family, auto_class):
    """Every parameter is drawn, since biases of 0 and scales of 1 would hide a tensor that went to the wrong place."""
    torch.manual_seed(0)
    model = auto_class.from_config(transformers.AutoConfig.for_model(family, **CONFIGS[family]))
    for name, parameter in model.named_parameters():
        is_scale = "norm" in name.lower() and name.endswith("weight")
        parameter.normal_(mean=1.0 if is_scale else 0.0, std=0.4)
    return model.eval()


def padded_tokens(lengths, padding_id):
    """Token ids and their mask, for rows of the given lengths."""
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    tokens = np.random.RandomState(sum(lengths)).randint(3, VOCAB_SIZE, mask.shape)
    return torch.tensor(np.where(mask, tokens, padding_id)), torch.tensor(mask.astype(np.int64))


def save(name, model, inputs):
    outputs = {key: value for key, value in model(**inputs).items() if key.endswith("logits")}
    model.save_pretrained(FOLDER / name)
    arrays = {key: value.contiguous().numpy() for key, value in {**inputs, **outputs}.items()}
    safetensors.numpy.save_file(arrays, FOLDER / f"{name}.safetensors")


def main():
    torch.set_grad_enabled(False)
    for family, task, auto_class in ENCODERS:
        model = random_model(family, auto_class)
        tokens, mask = padded_tokens([5, 9], model.config.pad_token_id)
        inputs = {"input_ids": tokens, "attention_mask": mask}
        if family in ("bert", "albert", "electra"):
            inputs["token_type_ids"] = mask * (torch.arange(9) >= 3)
        save(f"{family}-{task}", model, inputs)

    # Rows this long reach the relative positions that share a bucket.
    tokens, mask = padded_tokens([7, 30], padding_id=0)
    targets, _ = padded_tokens([22, 22], padding_id=0)
    inputs = {"input_ids": tokens, "attention_mask": mask, "decoder_input_ids": targets}
    save("t5", random_model("t5", transformers.AutoModelForSeq2SeqLM), inputs)


if __name__ == "__main__":
    main()
