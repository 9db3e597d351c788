"""The least that a harness can be."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleetui.harnesses.harness import check_facets

    from . import layout, reader

    check_facets(layout, reader)
