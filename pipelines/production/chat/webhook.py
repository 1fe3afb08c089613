"""Delivering a message to a webhook. Its URL is a secret, so no error or log message may repeat it."""

import json
import logging
import os
import re
import time
import urllib.request
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from firstsight.pipelines.trends.delivery_settings import WebhookSettings
from firstsight.storage.errors import InputError

_RETRY_SECONDS = (1.0, 3.0, 10.0)  # a judgement: enough for a rate limit, and the next run tries again
_TIMEOUT_SECONDS = 20  # a judgement. It is long, because a message that is answered too late is sent twice
_DISCORD_PREVIEW = re.compile(r"^https://(?:ptb|canary)\.(?=discord)")  # Apprise knows only the main host


class DeliveryError(ConnectionError):
    """The webhook did not acknowledge a message."""


class Webhook:
    """The webhook whose URL is in the environment variable `name`.

    Apprise knows the forms that Slack, Discord, Teams and other services want. Any other web address is
    sent Slack's simplest form, ``{"text": ...}``, which Mattermost and many more accept.
    """

    def __init__(self, name: str) -> None:
        import apprise  # here, since most runs have no webhook

        self.name, self._url = name, os.environ.get(name, "").strip()
        if not self._url:
            raise InputError(
                f"the webhook has no URL: set the environment variable {name} where firstsight runs"
            )
        # Without these, messages would carry Apprise's name, and have the service fetch its pictures.
        asset = apprise.AppriseAsset(image_url_mask="", image_url_logo="")
        asset.app_id = "firstsight"
        # Apprise loads all its plugins here, and one imports a deprecated module.
        with _apprise_silenced(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._service: Any = apprise.Apprise.instantiate(
                _DISCORD_PREVIEW.sub("https://", self._url), asset
            )
        if self._service is not None:
            self._service.socket_read_timeout = _TIMEOUT_SECONDS
        elif not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", self._url):
            raise InputError(
                f"the variable {name} holds no webhook's URL: set it to the address that your chat gives you"
            )

    def post(self, text: str) -> None:
        """Return once the message is acknowledged, trying again a few times."""
        waits = iter(_RETRY_SECONDS)
        while fault := self._post_json(text) if self._service is None else self._notify(text):
            if (wait := next(waits, None)) is None:
                raise DeliveryError(f"the webhook in {self.name} {fault}")
            time.sleep(wait)

    def _notify(self, text: str) -> str | None:
        with _apprise_silenced():
            taken = self._service.notify(body=text, body_format="text")
        return None if taken else f"did not take the message: check its {self._service.service_name} URL"

    def _post_json(self, text: str) -> str | None:
        """What went wrong, if anything. This uses urllib because httpx logs the URL of each request."""
        headers = {"Content-Type": "application/json", "User-Agent": "firstsight"}
        try:
            request = urllib.request.Request(self._url, json.dumps({"text": text}).encode(), headers)
            with urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS):
                return None
        except HTTPError as error:
            return f"answered with status {error.code}"
        except (OSError, HTTPException, ValueError) as error:
            return f"could not be reached ({type(getattr(error, 'reason', error)).__name__})"


def check_webhook(webhook: str) -> None:
    """Post a test message to the webhook whose URL is in the environment variable of this name."""
    WebhookSettings.parse({"webhook": webhook})
    Webhook(webhook).post("This is a test from firstsight. New stories will appear here.")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect drops the message, and the page that it leads to would pass for an acknowledgement."""

    def redirect_request(self, *args: Any) -> None:
        return None


@contextmanager
def _apprise_silenced() -> Iterator[None]:
    """Apprise's log messages, and those of urllib3 beneath it, can hold a URL or part of one."""
    logs = [logging.getLogger(name) for name in ("apprise", "urllib3.connectionpool")]
    before = [log.disabled for log in logs]
    for log in logs:
        log.disabled = True
    try:
        yield
    finally:
        for log, disabled in zip(logs, before, strict=True):
            log.disabled = disabled
