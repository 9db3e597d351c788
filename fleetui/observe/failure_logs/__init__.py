"""Writers' reports of dropped batches, from log files and from commands."""
