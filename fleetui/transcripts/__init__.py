"""Reading and searching conversations, from whichever copy holds them."""
