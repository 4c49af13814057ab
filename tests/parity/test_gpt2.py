"""GPT-2 computes and generates what transformers does. make_gpt2_checkpoints.py makes the tiny checkpoints."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file
from support import downloaded

import tf_examples
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.files import default_cache_dir
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import staying_in_process
from tf_examples.kernels.swap import swap_in_fast_paths
from tf_examples.models import GPT2, create_model, load_report
from tf_examples.models.language.cached_decoder import CachedDecoder
from tf_examples.models.weights import WeightsError
from tf_examples.tasks.language_modeling.generation import continue_prompts
from tf_examples.tasks.shared.text.sampling import Sampling

FOLDER = Path(__file__).parent / "checkpoints"
THEIRS = load_file(FOLDER / "gpt2.safetensors")
END_ID = 1
SEARCHES = {
    "greedy": {},
    "beams": {"beams": 3},
    "constrained": {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 4},
}


def changed_copy(config=(), tensors=lambda stored: stored):
    folder = Path(shutil.copytree(FOLDER / "gpt2", "changed", dirs_exist_ok=True))
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**settings, **dict(config)}))
    save_file(tensors(load_file(FOLDER / "gpt2/model.safetensors")), folder / "model.safetensors")
    return folder


def assert_same_outputs(model, theirs):
    """With the padding on the right, as transformers had it, and then on the left."""
    is_real = theirs["attention_mask"] > 0
    tokens, mask = np.int32(theirs["input_ids"]), np.int32(is_real)
    found = model({"token_ids": tokens, "mask": mask}).numpy()
    np.testing.assert_allclose(found[is_real], theirs["outputs"][is_real], atol=2e-5)
    padding = np.sum(~is_real[0])
    found = model({"token_ids": np.roll(tokens[:1], padding), "mask": np.roll(mask[:1], padding)}).numpy()
    np.testing.assert_allclose(found[0, padding:], theirs["outputs"][0, is_real[0]], atol=2e-5)


@pytest.mark.parametrize(
    ("name", "task"),
    [("gpt2", "language_modeling"), ("gpt2-varied", "language_modeling"), ("gpt2-features", "features")],
)
def test_outputs(name, task):
    model = create_model("gpt2", weights=FOLDER / name, task=task)
    assert_same_outputs(model, load_file(FOLDER / f"{name}.safetensors"))
    assert load_report(model).new_layers == load_report(model).left_over == ()


@pytest.mark.slow
def test_an_older_file_with_its_masks_and_a_copy_of_the_table_loads():
    def as_published(stored):
        bare = {name.removeprefix("transformer."): value for name, value in stored.items()}
        return {**bare, "h.0.attn.bias": np.tri(20, dtype=np.float32), "lm_head.weight": bare["wte.weight"].copy()}

    assert_same_outputs(GPT2(changed_copy(tensors=as_published)), THEIRS)


@pytest.mark.slow
def test_features_leave_an_output_layer_over_and_survive_saving():
    model = GPT2(FOLDER / "gpt2-varied", task="features", attention_dropout=0.5)
    report = load_report(model)
    assert report.left_over == ("lm_head.weight",)
    assert (report.arguments["dropout"], report.arguments["attention_dropout"]) == (0.3, 0.5)
    inputs = {"token_ids": np.int32([[3, 4, 5]]), "mask": np.int32([[1, 1, 1]])}
    model.save("features.keras")
    np.testing.assert_array_equal(keras.saving.load_model("features.keras")(inputs), model(inputs))


@pytest.mark.parametrize(
    "config",
    [
        {"scale_attn_by_inverse_layer_idx": True},
        {"add_cross_attention": True},
        {"activation_function": "quick_gelu"},
        {"pruned_heads": {"0": [1]}},
        {"rotary_dim": 4},
        {"architectures": ["GPT2ForSequenceClassification"]},
    ],
    ids=lambda config: next(iter(config)),
)
def test_other_mathematics_is_refused_by_name(config):
    with pytest.raises(WeightsError, match=next(iter(config))):
        GPT2(changed_copy(config))


@pytest.mark.slow
def test_weights_that_disagree_with_the_config_or_the_preset_are_refused():
    with pytest.raises(WeightsError, match=r"depth=2.*depth=6"):
        create_model("distilgpt2", weights=FOLDER / "gpt2")
    with pytest.raises(WeightsError, match=r"h\.1\."):
        GPT2(changed_copy({"n_layer": 1}))
    own_head = {"lm_head.weight": np.ones((24, 16), np.float32)}
    with pytest.raises(WeightsError, match="tie_word_embeddings"):
        GPT2(changed_copy({"n_layer": 2}, lambda stored: {**stored, **own_head}))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt2", "gpt2-varied"])
def test_the_cache_gives_the_logits_of_the_whole_text(name):
    theirs = load_file(FOLDER / f"{name}.safetensors")
    short, long = np.int32(theirs["input_ids"])
    decoder = CachedDecoder(GPT2(FOLDER / name))
    mask = np.int32([[0, 0, 1], [1, 1, 1]])
    logits, cache = decoder.read_prompts(np.int32([[0, 0, short[0]], long[:3]]), mask, room=4)
    found = [logits]
    for count in range(4):
        logits, cache = decoder.read_token(np.int32([[short[1 + count]], [long[3 + count]]]), count, mask, cache)
        found.append(logits)
    np.testing.assert_allclose(np.stack(found, 1), [theirs["outputs"][0, :5], theirs["outputs"][1, 2:7]], atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("search", SEARCHES)
def test_generation_from_prompts_of_unequal_length(search):
    """With the native products, where they can be compiled."""
    model = GPT2(FOLDER / "gpt2")
    swap_in_fast_paths(model, Target(True, default_cache_dir()))
    expected = THEIRS[search]
    recipe = resolve(Options(model="gpt2", recipe="tiny", set={"max_new_tokens": 10, **SEARCHES[search]}))
    generate = tf.function(lambda ids, mask: continue_prompts(model, ids, mask, recipe, END_ID), autograph=False)
    token_ids, mask = np.int32(THEIRS["prompt_ids"]), np.int32(THEIRS["prompt_mask"])
    # The first row gets its padding on the right.
    token_ids[0], mask[0] = np.roll([token_ids[0], mask[0]], mask[0].sum(), axis=1)
    with staying_in_process():
        found = generate(token_ids, mask)
    np.testing.assert_allclose(found["logits"], THEIRS["first_logits"], atol=2e-5)
    np.testing.assert_array_equal(found["ids"][:, : expected.shape[1]], expected)


def test_sampling_draws_from_their_distribution():
    draws = (np.arange(500, dtype=np.float32) + 0.5) / 500
    logits = THEIRS["first_logits"][0]
    cases = [
        (Sampling(temperature=1.7, top_k=8, top_p=0.8), THEIRS["first_probabilities"][0]),
        (Sampling(temperature=0.5), tf.nn.softmax(2 * logits)),
        (Sampling(top_p=1e-6), logits == logits.max()),
    ]
    for sampling, expected in cases:
        drawn = sampling.draw(tf.constant(np.tile(logits, (len(draws), 1))), draws)
        np.testing.assert_allclose(np.bincount(drawn, minlength=len(logits)) / len(draws), expected, atol=2.1e-3)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_public_checkpoints(name):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    folder = downloaded(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    predictor = tf_examples.load(name, set={"max_new_tokens": 20})

    prompts = ["Hello", "Naïve café owners rarely agree, but", "The end.<|endoftext|>def add(a, b):\n"]
    for prompt, result in zip(prompts, predictor.predict(prompts), strict=True):
        inputs = tokenizer(prompt, return_tensors="pt")
        token_ids = np.int32(inputs["input_ids"].numpy())
        expected = theirs(**inputs).logits.numpy()
        found = predictor.model({"token_ids": token_ids, "mask": np.ones_like(token_ids)})
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
        new_ids = theirs.generate(**inputs, max_new_tokens=20, do_sample=False)[0, token_ids.shape[1] :]
        assert result["text"] == tokenizer.decode(new_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    text = "A first line of text.\n\n  And an indented one, which is longer."
    Path("text.txt").write_text(text + "\n")
    document = torch.tensor([[tokenizer.eos_token_id, *tokenizer.encode(text), tokenizer.eos_token_id]])
    metrics = tf_examples.evaluate("gpt2", weights=name, eval_data="text.txt")["metrics"]
    assert metrics["perplexity"] == pytest.approx(theirs(document, labels=document).loss.exp().item(), rel=1e-3)
