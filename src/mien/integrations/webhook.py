"""Event delivery as JSON POST requests."""

import hmac
import json
import logging
import os
import re
import ssl
from collections.abc import Mapping
from typing import Any

from mien.errors import MienError
from mien.integrations.publisher import TIMEOUT_SECONDS, EventPublisher
from mien.io.stream_urls import InvalidUrlError, parse_url

SIGNATURE_HEADER = "X-Mien-Signature"
_RETRYABLE_STATUS_CODES = (429, 502, 503, 504)


def validate_webhook_url(url: str) -> None:
    """Raise `InvalidUrlError` unless `url` is an HTTP or HTTPS URL without credentials."""
    if not re.fullmatch(r"https?://[^/@\s]+(/[!-~]*)?", url):
        raise InvalidUrlError(url, "is not a webhook URL; use an http:// or https:// URL without a password")
    parse_url(url)


class WebhookPublisher(EventPublisher):
    """Posts events to `url`. They are queued while the server is unavailable; a rejected one is logged and dropped.

    With a `secret`, `SIGNATURE_HEADER` is "sha256=" and the hexadecimal HMAC-SHA256 of the body.
    """

    def __init__(self, url: str, secret: str | None = None) -> None:
        validate_webhook_url(url)
        super().__init__()
        self._url = url  # never logged: Home Assistant keeps a webhook's secret in its path
        self._secret = secret
        self._ssl_context = ssl.create_default_context()
        logging.getLogger("httpx").setLevel(logging.WARNING)  # its INFO records contain the URL

    def _deliver_until_closed(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._events or self._is_closing)
            if not self._events:
                return
            self._call_with_retries(self._deliver_oldest_event)

    def _deliver_event(self, event: Mapping[str, Any]) -> None:
        import httpx  # slow to import

        body = json.dumps(event).encode()
        headers = {"Content-Type": "application/json"}
        if self._secret:
            headers[SIGNATURE_HEADER] = f"sha256={hmac.new(os.fsencode(self._secret), body, 'sha256').hexdigest()}"
        try:
            with httpx.stream(  # the response body is never read
                "POST",
                self._url,
                content=body,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                verify=self._ssl_context,
            ) as response:
                status = response.status_code
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:  # ImportError: a SOCKS proxy
            raise MienError(f"The webhook does not answer ({type(error).__name__}); check its URL.") from None
        if status in _RETRYABLE_STATUS_CODES:
            raise MienError(f"The webhook is unavailable (status {status}).")
        self._set_problem(
            None if response.is_success else f"The webhook rejected an event (status {status}); check its URL."
        )
