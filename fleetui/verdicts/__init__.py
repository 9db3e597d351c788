"""Comparing a session's copies, and saying which is the true one."""
