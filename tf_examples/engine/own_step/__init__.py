"""`train` for a model with its own `train_step`: the steps of `engine/fit`, inside the loop of every other run."""
