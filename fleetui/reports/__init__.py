"""Looking back over a shift: the incident report."""
