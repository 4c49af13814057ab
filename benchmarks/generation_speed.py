"""Checks that GPT-2's cached generation is at least as fast as that of transformers, for one prompt and for a batch.

    python benchmarks/generation_speed.py [--weights=NAME] [--new_tokens=N]

Each library runs in a process of its own on the same cores, with its own defaults, and they take turns. Both go from
texts to texts by greedy search in float32, and must write the same texts. It needs the `peers` extra and a quiet
machine.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

PROMPTS = [
    "The history of the printing press begins in",
    "She opened the door, and",
    "In a surprising result, scientists have found that the oldest trees in the forest are",
    "To bake bread at home, you need",
    "The committee met on Tuesday to discuss the budget for the coming year, and decided",
    "My favourite book is",
    "After three days of rain the river",
    "The first rule of writing good software is that",
]
CASES = {"one prompt": PROMPTS[:1], "eight prompts": PROMPTS}

Generate = Callable[[list[str]], list[str]]


def with_tf_examples(weights: str, new_tokens: int) -> Generate:
    import tf_examples

    predictor = tf_examples.load(weights, device="cpu", set={"max_new_tokens": new_tokens})
    return lambda prompts: [result["text"] for result in predictor.predict(prompts)]


def with_transformers(weights: str, new_tokens: int) -> Generate:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(weights, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    @torch.inference_mode()
    def generate(prompts: list[str]) -> list[str]:
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        ids = model.generate(**inputs, max_new_tokens=new_tokens, do_sample=False, pad_token_id=tokenizer.pad_token_id)
        new_ids = ids[:, inputs["input_ids"].shape[1] :]
        return tokenizer.batch_decode(new_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    return generate


LIBRARIES = {"tf-examples": with_tf_examples, "transformers": with_transformers}


def measure(generate: Generate, repeats: int) -> dict[str, Any]:
    """The first call of each case warms up, and gives the texts."""
    results = {}
    for case, prompts in CASES.items():
        texts = generate(prompts)
        seconds = []
        for _ in range(repeats):
            started = time.perf_counter()
            generate(prompts)
            seconds.append(time.perf_counter() - started)
        results[case] = {"texts": texts, "seconds": seconds}
    return results


def measure_in_new_process(library: str) -> dict[str, Any]:
    command = [sys.executable, __file__, *sys.argv[1:], f"--library={library}"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="distilbert/distilgpt2")
    parser.add_argument("--new_tokens", type=int, default=64)
    parser.add_argument("--turns", type=int, default=2, help="the processes of each library")
    parser.add_argument("--repeats", type=int, default=2, help="the timed calls in each process")
    parser.add_argument("--library", choices=LIBRARIES, help="time only this one, and print its raw results")
    options = parser.parse_args()
    if options.library:
        generate = LIBRARIES[options.library](options.weights, options.new_tokens)
        print(json.dumps(measure(generate, options.repeats)))
        return

    turns: dict[str, list[dict[str, Any]]] = {library: [] for library in LIBRARIES}
    for _ in range(options.turns):
        for library in LIBRARIES:
            turns[library].append(measure_in_new_process(library))

    passed = True
    for case in CASES:
        ours, theirs = (median_seconds(turns[library], case) for library in LIBRARIES)
        same_texts = turns["tf-examples"][0][case]["texts"] == turns["transformers"][0][case]["texts"]
        is_good = same_texts and ours <= theirs
        passed &= is_good
        print(
            f"{'pass' if is_good else 'FAIL'}  {case}: tf-examples {ours:.2f} s, transformers {theirs:.2f} s, "
            f"{theirs / ours:.2f} times as fast, {'the same' if same_texts else 'DIFFERENT'} texts"
        )
    sys.exit(0 if passed else 1)


def median_seconds(turns: list[dict[str, Any]], case: str) -> float:
    seconds = []
    for turn in turns:
        seconds += turn[case]["seconds"]
    return statistics.median(seconds)


if __name__ == "__main__":
    main()
