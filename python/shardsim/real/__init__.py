"""The ranks of `validate` that are not forked: those on GPUs, and those under a launcher."""
