"""What is on this machine now: transcripts, live processes and failure logs."""
