"""Settings: flags and recipes, resolved once and then frozen. Nothing here imports TensorFlow."""
