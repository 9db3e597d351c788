"""From a request to the sessions and copies that it is about."""
