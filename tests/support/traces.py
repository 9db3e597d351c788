"""Looking for text that should have been erased, or never written."""

import subprocess
from pathlib import Path


def files_holding(folder, text):
    """Another process reads them, since this one may have their databases open.

    Closing any descriptor of a file drops the process's locks on it. SQLite in the next process
    then empties the shared memory that this one has mapped, which ends it with a bus error.
    """
    command = ["grep", "-rlFZs", "--", text, folder]
    assert Path(folder).is_dir()
    found = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    return [Path(path) for path in found.split("\0")[:-1]]
