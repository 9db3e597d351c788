"""The Grok CLI."""
