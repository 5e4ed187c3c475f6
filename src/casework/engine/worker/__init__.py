"""All of the engine's I/O: claiming runs, committing their turns, and calling functions."""
