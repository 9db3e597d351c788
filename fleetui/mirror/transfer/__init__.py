"""Carrying entries between a home and the store, with a backup of whatever is replaced."""
