"""`tf-examples mlpf delete-all-but-best-ckpt` and `tf-examples mlpf test-datasets`"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf_examples.cli.flags import FlagValues
from tf_examples.distributed.devices.base import import_tensorflow, quiet_start
from tf_examples.errors import UsageError
from tf_examples.files import default_cache_dir
from tf_examples.interop.flags import Flag
from tf_examples.interop.mlpf import common, experiments
from tf_examples.interop.mlpf.configuration import evaluation_samples, training_samples, validation_sample
from tf_examples.interop.mlpf.samples import require_samples

DELETE_FLAGS = (
    Flag("train_dir", str, None, "The experiment's folder.", short_name="t"),
    Flag("dry_run", bool, False, "Only say what would be deleted.", short_name="d"),
)
COUNT_FLAGS = (common.CONFIG, common.CUSTOMIZE, common.SET)


def delete_all_but_best(flags: FlagValues) -> dict[str, Any]:
    """Delete the files of `weights/` but the one with the lowest loss. `checkpoints/` stays, so the run can resume."""
    if not flags.train_dir:
        raise UsageError("--train_dir is missing")
    saved = [weights.path for weights in experiments.saved_weights(Path(flags.train_dir))]
    if not saved:
        raise UsageError(f"--train_dir: {Path(flags.train_dir, experiments.WEIGHTS_FOLDER)} has no weights-*.hdf5")
    best, *others = saved
    if not flags.dry_run:
        for path in others:
            try:
                path.unlink()
            except OSError as error:
                raise UsageError(f"cannot delete {path}: {error.strerror}") from error
    return {"kept": str(best), "would_delete" if flags.dry_run else "deleted": sorted(map(str, others))}


def count_events(flags: FlagValues) -> dict[str, Any]:
    """Return the number of events in each split of each data set that the file uses."""
    file = common.configuration(flags)
    used = [*training_samples(file), validation_sample(file), *evaluation_samples(file)]
    samples = {sample.name: sample for sample in used}
    with quiet_start():
        import_tensorflow()
    from tf_examples.data import array_records
    from tf_examples.tasks.particle_flow.readers.find import find_data_sets

    require_samples(samples.values())
    counts: dict[str, dict[str, int]] = {name: {} for name in samples}
    for name, sample in samples.items():
        for data_set in find_data_sets(sample.folders(), default_cache_dir()):
            for split, shards in data_set.items():
                counts[name][split] = sum(array_records.count(shard.path) for shard in shards)
    return {"datasets": counts}
