"""TensorFlow fixes its devices at its first operation. This is the error for a later run that needs others."""

from __future__ import annotations

from tf_examples.errors import UsageError


def devices_already_fixed(state: str, need: str, alternative: str) -> UsageError:
    """Returns the error, with both remedies in its message.

    Args:
        state: What TensorFlow has, such as "1 CPU device".
        need: What this run needs, such as "2".
        alternative: How to run without a restart, such as "pass num_devices=1".
    """
    return UsageError(
        f"TensorFlow has already started with {state}, and this run needs {need}. Either {alternative}, or restart "
        "Python (in a notebook, the kernel) and make this call before any other TensorFlow or Keras work"
    )
