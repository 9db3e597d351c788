"""Acting on a session, here or over ssh on another host."""
