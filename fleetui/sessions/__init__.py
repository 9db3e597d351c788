"""The session table: one row for each session, and finding one by name."""
