"""The Grok CLI."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleetui.harnesses.harness import check_facets

    from . import authoring, conversation, launching, layout, liveness, mirroring, reader, screens

    check_facets(
        layout, reader, liveness, conversation, launching, mirroring, authoring, screens=screens
    )
