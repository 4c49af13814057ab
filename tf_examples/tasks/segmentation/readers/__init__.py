"""The ways in which data sets say which image goes with which mask, and in which split."""
