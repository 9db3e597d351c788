"""The two copies of a conversation: comparing them, and keeping them whole."""
