"""Times the training steps of ResNet-50 and BERT in bf16 beside float32.

    python benchmarks/precision.py [--rounds=5] [MODEL ...]

The target holds only for a processor with AVX-512 BF16 or AMX. On any other, bf16 is slower, and `train` says so.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from turns import Contender, Spread, compile_kernels, engine_step, finish, print_header, print_row, serve, take_turns
from workloads import case_of

from tf_examples.distributed.topology import has_bfloat16_instructions

MODELS = ("resnet50", "bert_base")
DTYPES = ("fp32", "bf16")
TARGET = 1.4


def compare(model: str, scratch: Path, rounds: int) -> float:
    """Print the model's row, and return the speed of bf16 over that of float32."""
    case = case_of(model, Path(), scratch)
    contenders = {dtype: Contender(__file__, [f"--contender={dtype}"]) for dtype in DTYPES}
    turns = take_turns(contenders, case, rounds, least_seconds=1.0)
    speeds = {dtype: Spread([case["batch_size"] / turn["seconds"] for turn in own]) for dtype, own in turns.items()}
    gain = speeds["bf16"].over(speeds["fp32"])
    print_row(f"`{model}`, {case['batch_size']}", *speeds.values(), f"{gain:.2f}")
    return gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL", help=f"default: {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", choices=DTYPES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        serve(lambda case: engine_step({**case, "dtype": options.contender}))
    compile_kernels()

    print_header("Model, batch", *DTYPES, "bf16 / fp32")
    with tempfile.TemporaryDirectory() as scratch:
        gains = {model: compare(model, Path(scratch), options.rounds) for model in options.models}
    if not has_bfloat16_instructions():
        print("this processor has no bf16 instructions, so there is no target")
        return
    finish([f"{model} in bf16 at {TARGET} times float32" for model, gain in gains.items() if gain < TARGET])


if __name__ == "__main__":
    main()
