"""The server that hosts share: their records, leases and elections."""
