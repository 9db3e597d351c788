"""Session stores: one small backend for each kind of server, and the SDK's interface on top."""
