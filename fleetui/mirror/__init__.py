"""Moving data between homes and the store: sync, repair, restore, rescue, prune."""
