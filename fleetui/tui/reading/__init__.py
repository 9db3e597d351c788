"""Reading a conversation on the screen: `view` draws what a `reader` lays out."""
