"""The spawner: the only code that starts a harness."""
