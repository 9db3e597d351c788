"""The real CLIs have addresses of their own built in. scripts/test takes the network away."""

import psutil
import pytest


def require_no_network():
    if any(name != "lo" and link.isup for name, link in psutil.net_if_stats().items()):
        pytest.skip("this would call a vendor's server: run scripts/test where `unshare` works")
