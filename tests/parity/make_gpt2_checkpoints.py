"""Makes the tiny GPT-2 checkpoints in checkpoints/, with what transformers computes and generates from them.

It needs the `peers` extra: python tests/parity/make_gpt2_checkpoints.py
"""

import safetensors.numpy
import torch
import transformers
from make_checkpoints import FOLDER, VOCAB_SIZE, padded_tokens

END_ID = 1
NEW_TOKENS = 10
COMMON = {"vocab_size": VOCAB_SIZE, "n_positions": 20, "bos_token_id": END_ID, "eos_token_id": END_ID}
SMALL = {"n_embd": 8, "n_layer": 1, "n_head": 4}
VARIED = {
    "n_inner": 12,
    "activation_function": "relu",
    "layer_norm_epsilon": 0.1,
    "scale_attn_weights": False,
    "tie_word_embeddings": False,
    "reorder_and_upcast_attn": True,
    "resid_pdrop": 0.3,
}
CHECKPOINTS = {
    "gpt2": (transformers.GPT2LMHeadModel, {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_inner": 16}),
    "gpt2-varied": (transformers.GPT2LMHeadModel, {**SMALL, **VARIED}),
    "gpt2-features": (transformers.GPT2Model, {**SMALL, "activation_function": "gelu"}),
}
SEARCHES = {
    "greedy": {},
    "beams": {"num_beams": 3},
    "constrained": {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 4},
}


def random_model(model_class, settings):
    """The biases are small, or the model would write the same token after every prompt."""
    torch.manual_seed(0)
    model = model_class(transformers.GPT2Config(**COMMON, **settings))
    for name, parameter in model.named_parameters():
        is_scale = "ln_" in name and name.endswith("weight")
        parameter.normal_(mean=1.0 if is_scale else 0.0, std=0.1 if name.endswith("bias") else 0.4)
    return model.eval()


def generated(model, tokens, mask):
    """The new tokens of each search, and the distribution that sampling draws the first one from."""
    inputs = {"input_ids": tokens.flip(1), "attention_mask": mask.flip(1), "pad_token_id": END_ID}
    arrays = {"prompt_ids": inputs["input_ids"], "prompt_mask": inputs["attention_mask"]}
    for name, settings in SEARCHES.items():
        arrays[name] = model.generate(**inputs, **settings, max_new_tokens=NEW_TOKENS)[:, tokens.shape[1] :]
    sampling = {"do_sample": True, "temperature": 1.7, "top_k": 8, "top_p": 0.8}
    first = model.generate(
        **inputs, **sampling, max_new_tokens=1, return_dict_in_generate=True, output_scores=True, output_logits=True
    )
    return {**arrays, "first_logits": first.logits[0], "first_probabilities": first.scores[0].softmax(1)}


def main():
    torch.set_grad_enabled(False)
    tokens, mask = padded_tokens([5, 9, 1, 7, 3, 8], padding_id=END_ID)
    for name, (model_class, settings) in CHECKPOINTS.items():
        model = random_model(model_class, settings)
        model.save_pretrained(FOLDER / name)
        inputs = {"input_ids": tokens[:2], "attention_mask": mask[:2]}
        arrays = {**inputs, "outputs": model(**inputs)[0]}
        if name == "gpt2":
            arrays |= generated(model, tokens, mask)
        arrays = {key: value.contiguous().numpy() for key, value in arrays.items()}
        safetensors.numpy.save_file(arrays, FOLDER / f"{name}.safetensors")


if __name__ == "__main__":
    main()
