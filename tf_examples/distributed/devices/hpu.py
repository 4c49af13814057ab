"""Habana Gaudi cards, through habana-tensorflow."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from tf_examples.distributed.devices.base import Device, Request, installed_version
from tf_examples.distributed.devices.cards import reserve
from tf_examples.errors import UsageError

ACCEL_FOLDER = Path("/sys/class/accel")


class Hpu(Device):
    name = "hpu"
    strategies = ("single", "horovod", "multi_worker")
    dtypes = ("fp32", "bf16")
    # Habana's own graph compiler takes XLA's place.
    supports_jit = False
    visibility_variable = "HABANA_VISIBLE_MODULES"

    def problem(self) -> str | None:
        # Without a driver, loading the module makes the next device listing abort the process.
        if not count_cards():
            return f"no Gaudi is listed in {ACCEL_FOLDER}; load the habanalabs driver, or use --device=cpu"
        if installed_version("habana-tensorflow") is None:
            return "habana-tensorflow is not installed; `launch/env.sh hpu` builds an environment with it"
        return None

    def environment(self, request: Request) -> dict[str, str]:
        world = request.world
        cards = sorted(self.visible_cards()) or [str(number) for number in range(count_cards())]
        if world.local_size > len(cards):
            raise UsageError(f"this host needs {world.local_size} HPU devices, and has {len(cards)}")
        settings = {
            "TF_BF16_CONVERSION": "full" if request.dtype == "bf16" else "0",
            # A folder per rank, because ranks that share one overwrite each other's compiled graphs.
            "TF_RECIPE_CACHE_PATH": str(request.cache_dir / "hpu-recipes" / str(world.local_rank)),
            "TF_DISABLE_MKL": "1",
            "TF_ENABLE_ONEDNN_OPTS": "0",
            "TF_ALLOW_CONTROL_EDGES_IN_HABANA_OPS": "1",
        }
        # The module picks a card by itself only under Open MPI. One process alone takes any free card.
        if (self.visible_cards() or world.size > 1) and "HLS_MODULE_ID" not in os.environ:
            settings["HLS_MODULE_ID"] = cards[reserve(self.name, cards, world.local_rank, world.local_size)[0]]
        if world.size > 1 and world.launcher != "openmpi":
            ranks = {"RANK": world.rank, "SIZE": world.size, "LOCAL_RANK": world.local_rank}
            settings |= {f"HOROVOD_{name}": str(n) for name, n in {**ranks, "LOCAL_SIZE": world.local_size}.items()}
        return settings

    def load_plugin(self) -> None:
        # The override would replace LayerNormalization with a Keras 2 class.
        import_habana().load_habana_module(allow_op_override=False)

    def claim(self, tf: Any, request: Request) -> list[str]:
        if not tf.config.list_physical_devices("HPU"):
            raise UsageError("--device=hpu: habana-tensorflow loaded but sees no HPU; check `hl-smi`")
        return ["/HPU:0"]

    def keras_policy(self, dtype: str) -> str:
        """Habana's graph pass and Keras's mixed policy must not both be on."""
        return super().keras_policy(dtype) if os.environ.get("TF_BF16_CONVERSION", "0") == "0" else "float32"

    def multi_worker_strategy(self, tf: Any) -> Any:
        return importlib.import_module("habana_frameworks.tensorflow.distribute").HPUStrategy()


def count_cards() -> int:
    return len(list(ACCEL_FOLDER.glob("accel*/device/device_type")))


def import_habana() -> ModuleType:
    # The package patches a Keras 2 class when it is imported. An empty stand-in takes the patch.
    convolutions: Any = importlib.import_module("keras.src.layers.convolutional.base_conv")
    if not hasattr(convolutions, "Conv"):
        convolutions.Conv = type("Conv", (), {})
    return importlib.import_module("habana_frameworks.tensorflow")
