"""What is learned: preprocessing, loss and metrics. A task never sees a flag, a rank or a device."""
