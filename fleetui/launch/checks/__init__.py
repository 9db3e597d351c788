"""The checks of a launch, each with its fix."""
