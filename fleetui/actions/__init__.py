"""All that a person can do to a session, on this host or over ssh."""
