"""An MQTT client for events, subscriptions, and retained state that survives broker restarts."""

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from mien.errors import MienError
from mien.integrations.publisher import MIN_BACKOFF_SECONDS, TIMEOUT_SECONDS, EventPublisher
from mien.io.stream_urls import InvalidUrlError, parse_url, redact_url

type EventConverter = Callable[[Mapping[str, Any]], tuple[str, str] | None]

ONLINE = "online"
OFFLINE = "offline"
_KEEPALIVE_SECONDS = 15
_QOS = 1


def parse_base_topic(url: str) -> str:
    """Return the topic in the path of `url`, or "mien". Raise `InvalidUrlError` unless `url` is a broker's."""
    parts = parse_url(url)
    topic = unquote(parts.path).strip("/") or "mien"
    has_reserved_character = bool({*"#+\0"} & {*topic, *url.rpartition("@")[2]})
    if parts.scheme not in ("mqtt", "mqtts") or not parts.hostname or has_reserved_character:
        raise InvalidUrlError(url, "is not a broker URL; use mqtt://user:password@host:port/topic")
    return topic


class MqttPublisher(EventPublisher):
    """Publishes each event to TOPIC/KIND.

    Each connection uses a new client, because a reused one would resend its stale messages.

    Args:
        url: mqtt://user:password@host:port/TOPIC, or mqtts:// for TLS.
        has_status: publish availability to TOPIC/status, with a last will.
    """

    def __init__(self, url: str, *, has_status: bool = False) -> None:
        super().__init__()
        self._url = url
        self.topic = parse_base_topic(url)
        self.status_topic = f"{self.topic}/status" if has_status else None
        self._retained: dict[str, str | bytes] = {}
        self._pending_retained: dict[str, str | bytes] = {}
        self._callbacks: dict[str, Callable[[bytes], None]] = {}
        self._event_converters: list[EventConverter] = []
        self._first_attempt_done = threading.Event()

    def wait_until_connected(self) -> None:
        """Wait for the first connection attempt, and raise `MienError` if it failed."""
        self._first_attempt_done.wait()
        if problem := self.problem:
            raise MienError(problem)

    def set_retained(self, topic: str, payload: str | bytes) -> None:
        """Retain `payload` on `topic`, and resend it on each connection. An empty `payload` clears the topic."""
        with self._condition:
            if self._retained.get(topic) != payload:
                self._retained[topic] = payload
                self._pending_retained[topic] = payload
                self._condition.notify_all()

    def set_retained_once(self, topic: str, payload: bytes) -> None:
        """Retain `payload` on `topic` and never resend it, for a receiver that takes every message as new."""
        with self._condition:
            self._pending_retained[topic] = payload
            self._condition.notify_all()

    def add_event_converter(self, convert: EventConverter) -> None:
        """Also publish, for each event, the (topic, payload) that `convert` returns for it, if any."""
        self._event_converters.append(convert)

    def resend_retained(self) -> None:
        """Queue the newest payload of every retained topic."""
        with self._condition:
            # The status is sent last, so that state from an earlier run is never taken as current.
            self._pending_retained.pop(self.status_topic or "", None)
            self._pending_retained |= self._retained | ({self.status_topic: ONLINE} if self.status_topic else {})
            self._condition.notify_all()

    def subscribe(self, topic: str, callback: Callable[[bytes], None]) -> None:
        """Call `callback` with each payload on `topic`. It runs in the network thread, and must not block or raise."""
        with self._condition:
            self._callbacks[topic] = callback
            self._condition.notify_all()

    def _set_problem(self, problem: str | None) -> None:
        if self._first_attempt_done.is_set() or self.status_topic:  # otherwise `wait_until_connected` raises it
            super()._set_problem(problem)
        self.problem = problem
        self._first_attempt_done.set()

    def _deliver_until_closed(self) -> None:
        while True:
            self._call_with_retries(self._connect)
            try:
                self.resend_retained()
                self._set_problem(None)
                self._drain_queues()
                if self.status_topic:
                    self._publish_message(self.status_topic, OFFLINE, retain=True)
                return
            except MienError as error:
                self._set_problem(str(error))
            finally:
                self._disconnect()
            self._sleep_unless_closing(MIN_BACKOFF_SECONDS)

    def _connect(self) -> None:
        parts = parse_url(self._url)
        has_response = threading.Event()
        client = paho.Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        self._client = client
        if parts.username:
            client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
        if parts.scheme == "mqtts":
            client.tls_set()
        if self.status_topic:
            client.will_set(self.status_topic, OFFLINE, _QOS, retain=True)

        def on_disconnect(*_: object) -> None:
            has_response.set()
            with self._condition:
                self._condition.notify_all()

        client.on_connect = lambda *_: has_response.set()
        client.on_disconnect = on_disconnect
        client.on_message = lambda _client, _data, message: self._callbacks[message.topic](bytes(message.payload))
        try:
            port = parts.port or (8883 if parts.scheme == "mqtts" else 1883)
            client.connect(str(parts.hostname), port, _KEEPALIVE_SECONDS)
        except (OSError, ValueError) as error:
            cause = getattr(error, "reason", None) or getattr(error, "strerror", None) or type(error).__name__
            raise MienError(f"{redact_url(self._url)} does not answer ({cause}); check the broker's URL.") from None
        client.loop_start()
        if not (has_response.wait(2 * TIMEOUT_SECONDS) and client.is_connected()):
            self._disconnect()
            raise MienError(f"{redact_url(self._url)} rejected the connection; check the user and password.")

    def _disconnect(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _drain_queues(self) -> None:
        """Send subscriptions, retained state and events, in that priority, until the publisher closes."""
        subscribed_topics: set[str] = set()
        while self._client.is_connected():
            with self._condition:
                new_topics = self._callbacks.keys() - subscribed_topics
                retained_message = next(iter(self._pending_retained.items()), None)
                if not (retained_message or new_topics or self._events):
                    if self._is_closing:
                        return
                    self._condition.wait(TIMEOUT_SECONDS)
                    continue
            for topic in new_topics:
                self._client.subscribe(topic, _QOS)
                subscribed_topics.add(topic)
            if retained_message:
                self._publish_retained(*retained_message)
            elif self._events:
                self._deliver_oldest_event()
        raise self._make_disconnect_error()

    def _deliver_event(self, event: Mapping[str, Any]) -> None:
        self._publish_message(f"{self.topic}/{event['event']}", json.dumps(event))
        for convert in self._event_converters:
            if message := convert(event):
                self._publish_message(*message)

    def _publish_retained(self, topic: str, payload: str | bytes) -> None:
        """Publish `payload` to `topic`, which stays pending until the broker has it."""
        self._publish_message(topic, payload, retain=True)
        with self._condition:
            if self._pending_retained.get(topic) is payload:
                del self._pending_retained[topic]

    def _publish_message(self, topic: str, payload: str | bytes, *, retain: bool = False) -> None:
        with suppress(RuntimeError):  # the connection was closed
            message = self._client.publish(topic, payload, _QOS, retain)
            message.wait_for_publish(TIMEOUT_SECONDS)
            if message.is_published():
                return
        raise self._make_disconnect_error()

    def _make_disconnect_error(self) -> MienError:
        return MienError(f"{redact_url(self._url)} disconnected; reconnecting.")
