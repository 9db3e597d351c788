"""What can be done to a session's copies: sync, repair, restore, rescue, remove, accept a loss."""
