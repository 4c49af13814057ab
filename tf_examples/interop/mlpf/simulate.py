"""`tf-examples mlpf simulate`, which particleflow does not have."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.distributed.devices.base import import_tensorflow, quiet_start
from tf_examples.distributed.topology import allowed_cpus
from tf_examples.errors import UsageError
from tf_examples.interop.flags import Flag

FLAGS = (
    Flag("data_dir", str, None, "Where data sets are kept. Default: TFDS_DATA_DIR."),
    Flag("process", str, "ttbar", "ttbar, qq, ww_fullhad or zh_tautau."),
    Flag("ntrain", int, 20_000, "Training events."),
    Flag("ntest", int, 2000, "Test events."),
    Flag("seed", int, 0, "Fixes the events."),
    Flag("version", int, 1, "The layout: 1 for 1.5.0, or 3 for 3.2.0, which has the generator's truth."),
)


def run(flags: FlagValues) -> dict[str, Any]:
    """Write a simulated data set where `--dataset=NAME` finds it."""
    if flags.ntrain < 1 or flags.ntest < 1 or flags.seed < 0:
        raise UsageError("--ntrain and --ntest must be at least 1, and --seed at least 0")
    with quiet_start():
        import_tensorflow()
    from tf_examples.data.cache import cached_folder
    from tf_examples.data.tfds import root_folder
    from tf_examples.tasks.particle_flow.simulation.data_set import dataset_name, dataset_path, write_data_set

    name = dataset_name(flags.process)
    target = root_folder(flags.data_dir) / dataset_path(flags.process, flags.version)
    if target.exists():
        raise UsageError(f"{target} exists; remove it, or choose another --data_dir")
    counts = {"train": flags.ntrain, "test": flags.ntest}

    def simulate(folder: Path) -> None:
        write_data_set(folder, flags.process, counts, flags.seed, len(allowed_cpus()), flags.version)

    # As in the cache, the folder appears only once it is whole.
    return {"dataset": name, "folder": str(cached_folder(target.parent, target.name, simulate)), **counts}
