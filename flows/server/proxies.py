"""Keeping requests for this machine away from a web proxy."""

import os
from urllib.request import getproxies_environment

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def bypass_proxy_for_loopback() -> None:
    """Add this machine to ``NO_PROXY``, the only setting that all of Prefect's clients and processes follow.

    A proxy cannot reach a server on our loopback, and has no business seeing a run's parameters.
    """
    proxies = getproxies_environment()
    hosts = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    if proxies and "*" not in hosts:
        os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(dict.fromkeys([*hosts, *_LOOPBACK]))
