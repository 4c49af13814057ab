"""Checks that fine-tuning DistilGPT2 on WikiText-2's valid.txt lowers its perplexity on test.txt by a fifth.

    python benchmarks/gpt2_finetune.py --samples=DIR [--articles=N]

Nearly all of the time goes into the two evaluations. `--articles` scores only the first articles of test.txt.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

import tf_examples
from tf_examples.data.text.corpus_files import HEADING

WEIGHTS = "distilbert/distilgpt2"
MAX_LENGTH = 256
STEPS = 24
BATCH_SIZE = 2
LEAST_FALL = 0.2


def first_articles(path: Path, count: int) -> str:
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
    starts = [number for number, line in enumerate(lines) if HEADING.fullmatch(line)]
    return "".join(lines[: starts[count]] if count < len(starts) else lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=Path, required=True, help="the folder that holds wikitext-2/")
    parser.add_argument("--articles", type=int, help="default: all")
    options = parser.parse_args()
    train = options.samples / "wikitext-2/valid.txt"
    test = options.samples / "wikitext-2/test.txt"

    with tempfile.TemporaryDirectory() as scratch:
        if options.articles:
            text = first_articles(test, options.articles)
            test = Path(scratch, "test.txt")
            test.write_text(text, encoding="utf-8")
        shared = {"weights": WEIGHTS, "eval_data": test, "set": {"data.max_length": MAX_LENGTH, "eval_batch_size": 2}}
        before = tf_examples.evaluate(model="distilgpt2", **shared)
        run = Path(scratch, "run")
        after = tf_examples.train(
            "distilgpt2", data=train, recipe="finetune", steps=STEPS, batch_size=BATCH_SIZE, model_dir=run, **shared
        )

    assert before["examples"] == after["examples"], "both scores must be on the same rows"
    perplexities = {"before": before["metrics"]["perplexity"], "after": after["metrics"]["perplexity"]}
    fall = 1 - perplexities["after"] / perplexities["before"]
    print(json.dumps({**perplexities, "fall": fall, "rows": after["examples"], "passed": fall >= LEAST_FALL}))
    sys.exit(0 if fall >= LEAST_FALL else 1)


if __name__ == "__main__":
    main()
