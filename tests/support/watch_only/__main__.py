from pytest import MonkeyPatch

from fleetui.cli import main
from tests.support.watch_only import register

register(MonkeyPatch())
raise SystemExit(main())
