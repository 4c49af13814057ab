"""Which rank this process is, and how ranks are started. Nothing here imports TensorFlow."""
