"""A PTY, its emulated screen, and attaching to it."""
