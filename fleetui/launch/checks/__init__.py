"""The preconditions of a launch, each with its fix."""
