"""Habana Gaudi cards, through habana-tensorflow."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from tf_examples.distributed.devices.base import Device, Request, exported_earlier, installed_version
from tf_examples.distributed.devices.cards import reserve
from tf_examples.distributed.devices.errors import devices_already_fixed
from tf_examples.distributed.world import World
from tf_examples.errors import UsageError

ACCEL_FOLDER = Path("/sys/class/accel")

# Turns on Habana's graph pass, which rewrites a float32 model to bfloat16.
_CONVERSION_VARIABLE = "TF_BF16_CONVERSION"


class Hpu(Device):
    """One Gaudi in each process. A variable chooses the card before Habana's module is loaded."""

    name = "hpu"
    strategies = ("single", "horovod", "multi_worker")
    dtypes = ("fp32", "bf16")
    # Habana's own graph compiler takes XLA's place.
    supports_jit = False
    visibility_variable = "HABANA_VISIBLE_MODULES"

    def problem(self) -> str | None:
        """Looks for the driver first: without it, loading the module makes the next device listing abort."""
        if not count_cards():
            return f"no Gaudi is listed in {ACCEL_FOLDER}; load the habanalabs driver, or use --device=cpu"
        if installed_version("habana-tensorflow") is None:
            return "habana-tensorflow is not installed; `launch/env.sh hpu` builds an environment with it"
        if _has_cuda_build():
            return (
                "Habana's library aborts in the `tensorflow` package, and needs tensorflow-cpu in its place; "
                "`launch/env.sh hpu` builds such an environment, or mends this one"
            )
        return None

    def is_usable(self) -> bool:
        """Does not ask TensorFlow, which must not list its devices before Habana's module is loaded."""
        return self.problem() is None

    def environment(self, request: Request) -> dict[str, str]:
        """Chooses this rank's card, its precision and its cache of compiled graphs."""
        world = request.world
        cards = sorted(self.visible_cards()) or [str(number) for number in range(count_cards())]
        if world.local_size > len(cards):
            raise UsageError(f"this host needs {world.local_size} HPU devices, and has {len(cards)}")
        # Habana's pass ignores a layer's own dtype, so Keras's policy takes its place where that matters.
        converts = request.dtype == "bf16" and not request.has_float32_parts
        if not converts and exported_earlier(_CONVERSION_VARIABLE) == "full":
            needed = "float32 in parts of the model" if request.dtype == "bf16" else request.dtype
            advice = "train this model first" if request.has_float32_parts else "pass dtype='bf16'"
            raise devices_already_fixed("an HPU that converts graphs to bf16", needed, advice)

        settings = {
            _CONVERSION_VARIABLE: "full" if converts else "0",
            # A folder for each rank, because ranks that share one overwrite each other's compiled graphs.
            "TF_RECIPE_CACHE_PATH": str(request.cache_dir / "hpu-recipes" / str(world.local_rank)),
            "TF_DISABLE_MKL": "1",
            "TF_ENABLE_ONEDNN_OPTS": "0",
            "TF_ALLOW_CONTROL_EDGES_IN_HABANA_OPS": "1",
        }
        # The module picks a card by itself only under Open MPI. One process alone takes any free card.
        must_choose_card = bool(self.visible_cards()) or world.size > 1
        if must_choose_card and "HLS_MODULE_ID" not in os.environ:
            (position,) = reserve(self.name, cards, world.local_rank, world.local_size)
            settings["HLS_MODULE_ID"] = cards[position]
        if world.size > 1 and world.launcher != "openmpi":
            settings |= _horovod_variables(world)
        return settings

    def load_plugin(self) -> None:
        """Loads Habana's module, without the override that would replace LayerNormalization with a Keras 2 class."""
        from tf_examples.precision import keep_keras_in_float32

        import_habana().load_habana_module(allow_op_override=False)
        keep_keras_in_float32()

    def claim(self, tf: Any, request: Request) -> list[str]:
        """Returns the one card that the module has taken."""
        if not tf.config.list_physical_devices("HPU"):
            raise UsageError(
                "--device=hpu: habana-tensorflow loaded but sees no HPU; check `hl-smi`. If TensorFlow ran before this "
                "call, restart Python (in a notebook, the kernel) and make this call first"
            )
        return ["/HPU:0"]

    def keras_policy(self, dtype: str) -> str:
        """Keeps Keras in float32 while Habana's graph pass is on. The two must not both convert."""
        return "float32" if _converts_graphs() else super().keras_policy(dtype)

    def notes(self, request: Request) -> list[str]:
        """Warns where the user's own variable overrules `--dtype`."""
        if request.dtype == "fp32" and _converts_graphs():
            return [f"{_CONVERSION_VARIABLE} is set, so this fp32 run computes in bfloat16; unset it"]
        return []

    def multi_worker_strategy(self, tf: Any) -> Any:
        """Returns Habana's own multi-worker strategy."""
        return importlib.import_module("habana_frameworks.tensorflow.distribute").HPUStrategy()


def count_cards() -> int:
    """Returns the number of cards that Habana's driver lists."""
    return len(list(ACCEL_FOLDER.glob("accel*/device/device_type")))


def import_habana() -> ModuleType:
    """Imports `habana_frameworks.tensorflow`, which was written for Keras 2, under Keras 3."""
    from tf_examples.private_apis import add_keras_2_convolution_class

    add_keras_2_convolution_class()
    return importlib.import_module("habana_frameworks.tensorflow")


def _has_cuda_build() -> bool:
    """Whether TensorFlow has its own NcclReduce, a name that Habana's library takes for the Gaudi's collective."""
    # Habana's library loads into TensorFlow 2.15 only. With any other, its import says so.
    return str(installed_version("tensorflow")).startswith("2.15.") and not installed_version("tensorflow-cpu")


def _converts_graphs() -> bool:
    return os.environ.get(_CONVERSION_VARIABLE, "0") != "0"


def _horovod_variables(world: World) -> dict[str, str]:
    """Outside Open MPI, Habana's module reads this process's place from these, under any strategy."""
    return {
        "HOROVOD_RANK": str(world.rank),
        "HOROVOD_SIZE": str(world.size),
        "HOROVOD_LOCAL_RANK": str(world.local_rank),
        "HOROVOD_LOCAL_SIZE": str(world.local_size),
    }
