"""Trains with XLA, and prints how many modules it compiled and how many shapes of batches it met.

XLA reads XLA_FLAGS once, so this is a process of its own. The argument holds keywords of `train`, as JSON.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import tf_examples


def main():
    with tempfile.TemporaryDirectory() as dump:
        # Optimising the machine code would take most of the time.
        os.environ["XLA_FLAGS"] = f"--xla_dump_to={dump} --xla_dump_hlo_as_text --xla_backend_optimization_level=0"
        tf_examples.init(device="cpu")
        from tf_examples.engine.feed import Feed

        shapes = set()
        read_batches = Feed.__iter__

        def read_and_note(feed):
            for batches in read_batches(feed):
                shapes.update((feed._training, str({key: batch[key].shape for key in batch})) for batch in batches)
                yield batches

        with mock.patch.object(Feed, "__iter__", read_and_note):
            result = tf_examples.train(jit="on", device="cpu", **json.loads(sys.argv[1]))
        modules = sorted(path.name.split(".")[1] for path in Path(dump).glob("*.before_optimizations.txt"))
    print(json.dumps({"modules": modules, "shapes": len(shapes), "step": result["step"]}))


if __name__ == "__main__":
    main()
