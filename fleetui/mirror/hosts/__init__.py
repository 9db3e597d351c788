"""One row and one verdict for a session that several hosts hold."""
