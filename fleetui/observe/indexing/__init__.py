"""Finding session files and stored streams, and reading only what is new in them."""
