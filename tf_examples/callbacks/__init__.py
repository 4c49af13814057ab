"""What the training loop calls as it goes: progress, history, early stopping, profiling, and Keras's callbacks."""
