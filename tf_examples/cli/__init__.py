"""The command line. Each command is a module with `define(flags)` and `run(flags, arguments)`."""
