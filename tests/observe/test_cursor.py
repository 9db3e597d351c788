"""Whether a reading can go on from where the last one stopped."""

import os

import pytest

from fleetui.observe.cursor import Cursor, open_file, version_of

TEXT = b"".join(b"line %04d\n" % number for number in range(200))
EDITED = TEXT.replace(b"0100", b"xxxx")


def overwrite(path, content):
    path.write_bytes(content)


def replace(path, content):
    path.with_name("new").write_bytes(content)
    path.with_name("new").replace(path)


@pytest.mark.parametrize(
    ("change", "content", "fits", "goes_on"),
    [
        (None, TEXT, True, True),
        (overwrite, TEXT + b"more\n", True, True),
        (overwrite, TEXT[:-10], False, False),
        (overwrite, TEXT[10:] + TEXT, False, False),
        (overwrite, EDITED, True, False),
        (replace, EDITED + b"more\n", True, False),
    ],
    ids=["untouched", "grown", "cut", "begun again", "edited", "replaced"],
)
def test_after_a_change(home, change, content, fits, goes_on):
    (path := home / "file").write_bytes(TEXT)
    os.utime(path, (1, 1))
    with open_file(str(path)) as file:
        cursor = Cursor.at(file, len(TEXT), version_of(path.stat()))
    if change:
        change(path, content)
    with open_file(str(path)) as file:
        assert (cursor.fits(file), cursor.can_go_on_in(file, str(path))) == (fits, goes_on)
