"""What hosts share through the `fleet` server: heartbeats, rows, events, leases and alerts."""
