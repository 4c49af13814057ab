"""Makes the tiny BART and T5 checkpoints in checkpoints/, with transformers' outputs and generated tokens for them.

It needs the `peers` extra: python tests/parity/make_encoder_decoders.py
"""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers

FOLDER = Path(__file__).parent / "checkpoints"
VOCAB_SIZE = 24
BART = {
    "vocab_size": VOCAB_SIZE,
    "max_position_embeddings": 32,
    "d_model": 8,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 12,
    "decoder_ffn_dim": 12,
}
VARIED_BART = {
    **BART,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 6,
    "activation_function": "relu",
    "scale_embedding": True,
    "decoder_start_token_id": 3,
    "forced_eos_token_id": None,
}
VARIED_T5 = {
    "vocab_size": VOCAB_SIZE,
    "d_model": 8,
    "d_kv": 3,
    "d_ff": 6,
    "num_layers": 1,
    "num_decoder_layers": 2,
    "num_heads": 2,
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 20,
    "layer_norm_epsilon": 0.01,
    "decoder_start_token_id": 5,
}
SEARCHES = {
    "greedy": {"max_new_tokens": 10},
    "greedy_with_rules": {"max_length": 12, "min_length": 7, "no_repeat_ngram_size": 2, "forced_eos_token_id": 2},
    "penalized": {"max_new_tokens": 8, "min_new_tokens": 3, "repetition_penalty": 1.7},
    "beams": {"max_new_tokens": 10, "num_beams": 3, "no_repeat_ngram_size": 1},
    "short_beams": {"max_new_tokens": 10, "num_beams": 2, "length_penalty": -0.5, "min_new_tokens": 2},
    "patient_beams": {"max_new_tokens": 10, "num_beams": 3, "length_penalty": 2.0, "early_stopping": "never"},
    "as_for_news": {
        "max_length": 14,
        "min_length": 5,
        "num_beams": 4,
        "length_penalty": 2.0,
        "early_stopping": True,
        "no_repeat_ngram_size": 3,
        "forced_bos_token_id": 0,
        "forced_eos_token_id": 2,
    },
}


def randomized(model):
    """Every parameter is drawn, since biases of 0 and scales of 1 would hide a tensor that went to the wrong place."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        is_scale = "norm" in name and name.endswith("weight")
        parameter.normal_(mean=1.0 if is_scale else 0.0, std=0.4)
    return model.eval()


def texts(lengths, end_id, padding_id):
    """Rows of these lengths, each of which ends with the end mark."""
    positions = np.arange(max(lengths))
    last = np.array(lengths)[:, None] - 1
    tokens = np.random.RandomState(sum(lengths)).randint(4, VOCAB_SIZE, (len(lengths), max(lengths)))
    tokens = np.where(positions < last, tokens, np.where(positions == last, end_id, padding_id))
    return {"input_ids": torch.tensor(tokens), "attention_mask": torch.tensor((positions <= last).astype(np.int64))}


def save(name, model, arrays):
    model.save_pretrained(FOLDER / name)
    safetensors.numpy.save_file(
        {key: value.contiguous().numpy() for key, value in arrays.items()}, FOLDER / f"{name}.safetensors"
    )


def make_bart_classifier():
    model = randomized(transformers.BartForSequenceClassification(transformers.BartConfig(**BART)))
    inputs = texts([5, 9], end_id=2, padding_id=1)
    outputs = {"logits": model(**inputs).logits, "features": model.model(**inputs).last_hidden_state}
    save("bart-classification", model, {**inputs, **outputs})


def make_bart_writer():
    model = randomized(transformers.BartForConditionalGeneration(transformers.BartConfig(**VARIED_BART)))
    model.final_logits_bias.normal_(std=0.2)
    # So that some texts end early, and others reach their limit.
    model.final_logits_bias[0, 2] += 1.5
    inputs = {**texts([5, 9, 3, 7], end_id=2, padding_id=1), "decoder_input_ids": texts([4] * 4, 2, 1)["input_ids"]}
    save("bart-text_to_text", model, {**inputs, "logits": model(**inputs).logits})

    del inputs["decoder_input_ids"]
    searches = {}
    for name, settings in SEARCHES.items():
        rows = model.generate(**inputs, **settings)[:, 1:].tolist()
        searches[name] = {"settings": settings, "ids": [row[: row.index(2) + 1] if 2 in row else row for row in rows]}
    lines = [f"  {json.dumps(name)}: {json.dumps(search)}" for name, search in searches.items()]
    (FOLDER / "bart-text_to_text.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def make_t5():
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**VARIED_T5))
    model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
    model = randomized(model)
    # Rows this long reach the last bucket.
    inputs = {**texts([7, 24], end_id=1, padding_id=0), "decoder_input_ids": texts([22, 22], 1, 0)["input_ids"]}
    outputs = model(**inputs)
    save("t5-gated", model, {**inputs, "logits": outputs.logits, "features": outputs.encoder_last_hidden_state})


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    make_bart_classifier()
    make_bart_writer()
    make_t5()
