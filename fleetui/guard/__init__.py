"""What a service on the Claude Agent SDK imports: `open_store`, `guard` and `preflight`."""
