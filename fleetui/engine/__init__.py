"""The live loop, which turns changes into updates, and the duties that it runs."""
