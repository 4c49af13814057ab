"""Using a trained run or a checkpoint: loading, evaluation, prediction and export."""
