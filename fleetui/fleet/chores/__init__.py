"""What a dashboard or node does for copies by itself: rescue, repair, deliver."""
