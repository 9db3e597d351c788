"""Which process is writing which session, and what state that puts it in."""
