"""Prefect flows: the order of the steps, and their retries."""

import os

from firstsight.flows.server.proxies import bypass_proxy_for_loopback

# Prefect reads these when it is imported. Nothing may phone home, and a slow machine needs longer than
# the default 20 seconds to start the temporary server, on which a flow that is called directly runs.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
    # The steps report their own progress, and Prefect would print a user's mistake with two tracebacks.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
}.items():
    os.environ.setdefault(_name, _value)

bypass_proxy_for_loopback()
