"""Folders for transcripts and state."""

import os


def private_folder(path: str) -> str:
    """Make a folder, and any missing parent, that only this user can enter."""
    if not os.path.isdir(path):
        private_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)
    return path
