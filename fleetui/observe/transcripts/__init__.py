"""What a transcript says: its messages page by page, and its text for search."""
