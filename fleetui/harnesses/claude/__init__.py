"""Claude Code, and the Claude Agent SDK that drives it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleetui.harnesses.harness import check_facets

    from . import (
        authoring,
        conversation,
        launching,
        layout,
        liveness,
        mirroring,
        reader,
        recall,
        screens,
    )

    check_facets(
        layout,
        reader,
        liveness,
        conversation,
        launching,
        mirroring,
        authoring,
        recall,
        screens=screens,
    )
