"""tf-examples install horovod"""

from __future__ import annotations

from tf_examples.cli.flags import FlagValues, add_flag
from tf_examples.errors import UsageError

USAGE = "horovod [FLAGS]"


def define(flags: FlagValues) -> None:
    """Adds this command's flags."""
    add_flag(flags, "force", bool, False, "Build again even if a working Horovod is there.")


def run(flags: FlagValues, arguments: list[str]) -> None:
    """Builds Horovod into the running environment."""
    if arguments != ["horovod"]:
        raise UsageError("the only thing to install is Horovod: tf-examples install horovod")
    from tf_examples.distributed.strategies.horovod_build import install_horovod

    install_horovod(force=flags.force)
