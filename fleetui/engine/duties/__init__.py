"""What a dashboard or node does unasked: rescue, repair, deliver, publish."""
