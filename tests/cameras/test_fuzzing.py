"""Fuzzing of cameras.toml and of Frigate messages."""

import json
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mien import MienError
from mien.cameras.base import CameraContext
from mien.cameras.config import CameraConfig, load_config
from mien.cameras.frigate_camera import FrigateCamera, subscribe_to_frigate
from mien.integrations.frigate import FrigateClient
from mien.integrations.mqtt import MqttPublisher
from mien.integrations.webhook import WebhookPublisher
from mien.io.stream_urls import SecretUrl
from mien.parallel import create_worker_pool
from tests.fake_servers import encode_jpeg
from tests.fuzzing import JSON_VALUES, mutate_bytes
from tests.sample_videos import make_frame

CONFIG = b"""false_match_rate = 0.005
cameras.door = { url = "rtsp://ada:hush@127.0.0.1:8554/live", zones = [[0.2, 0, 0.8, 1]], min_face = 50 }
cameras.yard.frigate = "yard"
frigate = { url = "http://127.0.0.1:5000", user = "ada", password = "hush", topic = "frigate" }
mqtt.url = "mqtt://ada:hush@127.0.0.1:1883/home"
webhook.url = "http://127.0.0.1:8123/hush"
retention.named_days = 14.5
"""
EVENT = {"id": "1", "camera": "yard", "label": "person", "start_time": 1e9, "frame_time": 1e9 + 1, "end_time": 1e9 + 2}
EVENT["snapshot"] = {"frame_time": 1e9, "box": [0, 0, 320, 240]}


@given(mutate_bytes(CONFIG))
@example(CONFIG.replace(b"14.5", b"9" * 5000))
@example(CONFIG.replace(b'topic = "frigate"', b'certificate = "\\u0000"'))
def test_corrupt_config_loads_or_raises_mien_error(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "cameras.toml").write_bytes(content)
    with suppress(MienError):
        config = load_config(path)
        assert config.retention.named_days > 0
        # None of these connects before it is started.
        if config.frigate:
            FrigateClient(config.frigate.url, certificate=config.frigate.certificate)
        if config.webhook:
            WebhookPublisher(config.webhook.url)
        if config.mqtt:
            MqttPublisher(SecretUrl(config.mqtt.url, "The broker"))


def encode_message(key, value, is_snapshot_field):
    after = EVENT | ({"snapshot": EVENT["snapshot"] | {key: value}} if is_snapshot_field else {key: value})
    return json.dumps({"type": "end", "after": after}).encode()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_malformed_frigate_message_does_not_stop_camera(gallery, monkeypatch):
    monkeypatch.setattr("mien.cameras.frigate_camera._POLL_SECONDS", 0)
    image = encode_jpeg(make_frame(None))
    callbacks = {}
    valid_message = encode_message("id", "good", False)
    client = SimpleNamespace(
        fetch_latest_frame=lambda _: image, fetch_snapshot=lambda _: image, is_camera_stalled=lambda _: False
    )
    reporter = SimpleNamespace(
        **dict.fromkeys(["store_visits", "sync_last_person", "publish_state"], lambda *_, **__: None), pending_visits=()
    )
    values = st.builds(
        encode_message, st.sampled_from([*EVENT, "box"]), JSON_VALUES | st.tuples(*[st.floats()] * 4), st.booleans()
    )

    @given(mutate_bytes(valid_message) | values)
    def check_payload(payload):
        context = CameraContext(gallery, 0.01, executor, threading.Event())
        camera = FrigateCamera("yard", CameraConfig(frigate="yard"), context, reporter, client)
        subscribe_to_frigate(SimpleNamespace(subscribe=callbacks.__setitem__), "frigate", [camera])
        callbacks["frigate/events"](payload)
        camera._process_input()
        assert camera.problem is None

    with create_worker_pool(1) as executor:
        check_payload()
