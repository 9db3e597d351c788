"""Incidents, and telling a person of each one once."""
