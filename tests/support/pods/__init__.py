"""A service on throw-away pods, in Python and TypeScript, through outages and deploys."""
