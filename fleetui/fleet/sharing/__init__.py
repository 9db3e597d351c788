"""Telling the fleet's server of this host, and learning from it of the others."""
