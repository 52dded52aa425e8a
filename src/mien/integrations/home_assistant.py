"""Home Assistant MQTT discovery: a device for each camera, and one for `mien identify`."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from mien.integrations.mqtt import OFFLINE, ONLINE, MqttPublisher

_DISCOVERY_PREFIX = "homeassistant"
_EVENT_TYPES = ("seen", "stranger", "spoof")
STRANGER_STATE = "Unknown person"  # Home Assistant reserves "unknown" for a sensor without a state


def make_object_id(name: str) -> str:
    """Return a unique id for `name` that contains only the characters that Home Assistant allows."""
    sanitized = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if sanitized == name else f"{sanitized}-{sha256(name.encode()).hexdigest()[:8]}"


def register_last_seen_sensor(publisher: MqttPublisher) -> None:
    """Register a sensor whose state is the name in the last `seen` event of `publisher`."""
    sensor = {
        "name": "Last person seen",
        "state_topic": f"{publisher.topic}/seen",
        "value_template": "{{ value_json.name }}",
        "json_attributes_topic": f"{publisher.topic}/seen",
        "force_update": True,
    }
    _register_device(publisher, None, {"sensor": sensor})


class HomeAssistantDevice:
    """The entities of one camera: its last person, their face, occupancy, and an event for each announcement."""

    def __init__(self, publisher: MqttPublisher, camera_name: str) -> None:
        topic = f"{publisher.topic}/{make_object_id(camera_name)}"
        self._publisher = publisher
        self._topic = topic
        self._camera_name = camera_name
        self._picture_visit_key: str | None = None  # whose face the broker retains: "" for no one's, None if unknown
        availability = {
            "availability": [{"topic": publisher.status_topic}, {"topic": f"{topic}/available"}],
            "availability_mode": "all",
        }
        entities: dict[str, dict[str, Any]] = {
            "sensor": {
                "name": "Last person",
                "state_topic": f"{topic}/person",
                "value_template": "{{ value_json.state }}",
                "json_attributes_topic": f"{topic}/person",
            },
            "binary_sensor": {"name": "Presence", "state_topic": f"{topic}/presence", "device_class": "occupancy"},
            "image": {"name": "Last face", "image_topic": f"{topic}/picture", "content_type": "image/jpeg"},
            "event": {"name": "Visit", "state_topic": f"{topic}/event", "event_types": _EVENT_TYPES},
        }
        _register_device(publisher, camera_name, {key: entity | availability for key, entity in entities.items()})
        publisher.add_event_converter(self._convert_event)
        publisher.subscribe(f"{topic}/person", self._on_retained_person)
        self.publish_state(is_up=False, is_occupied=False)

    def publish_state(self, *, is_up: bool, is_occupied: bool) -> None:
        """Publish `is_up` as the camera's availability, and `is_occupied` as its presence."""
        self._publisher.set_retained(f"{self._topic}/presence", "ON" if is_occupied else "OFF")
        self._publisher.set_retained(f"{self._topic}/available", ONLINE if is_up else OFFLINE)

    def publish_person(self, visit: Mapping[str, Any] | None, jpeg: bytes = b"") -> None:
        """Publish the person of `visit`, or no one for None.

        Home Assistant takes every image as a new face, so `jpeg` is given only for a new visitor, and is sent only
        once. Without it, the broker's image is cleared if it is of another visit.
        """
        state: dict[str, Any] = {"state": None}
        if visit:
            state = {"state": visit["name"] or STRANGER_STATE} | {key: visit[key] for key in ("name", "time", "visit")}
        visit_key = state.get("visit")
        if jpeg or self._picture_visit_key not in (None, "", visit_key):
            self._publisher.set_retained_once(f"{self._topic}/picture", jpeg)
            self._picture_visit_key = visit_key if jpeg else ""
        self._publisher.set_retained(f"{self._topic}/person", json.dumps(state))

    def _on_retained_person(self, payload: bytes) -> None:
        """Learn from the first `payload` whose face an earlier run has left on the broker."""
        if self._picture_visit_key is None:
            with suppress(ValueError, AttributeError):
                state = json.loads(payload)
                self._picture_visit_key = state.get("visit", state.get("time", ""))  # an older release sent no key

    def _convert_event(self, event: Mapping[str, Any]) -> tuple[str, str] | None:
        if event["camera"] != self._camera_name or event["event"] not in _EVENT_TYPES:
            return None
        return f"{self._topic}/event", json.dumps({"event_type": event["event"], **event})


def _register_device(
    publisher: MqttPublisher, camera_name: str | None, entities: Mapping[str, Mapping[str, Any]]
) -> None:
    """Retain the discovery configs of `entities`, keyed by component, and resend them when Home Assistant starts.

    The device id is made of the base topic of `publisher` and, if there is one, `camera_name`.
    """

    def on_status(payload: bytes) -> None:
        if payload == ONLINE.encode():
            publisher.resend_retained()

    publisher.subscribe(f"{_DISCOVERY_PREFIX}/status", on_status)
    device_id = "--".join(make_object_id(name) for name in (publisher.topic, camera_name) if name)
    device = {"identifiers": [device_id], "name": camera_name or publisher.topic, "manufacturer": "Mien"}
    for component, entity in entities.items():
        config = {**entity, "device": device, "unique_id": f"{device_id}-{component}"}
        publisher.set_retained(f"{_DISCOVERY_PREFIX}/{component}/{device_id}/config", json.dumps(config))
