import hmac
import json
import re

import pytest

from mien import MienError
from mien.integrations import publisher
from mien.integrations.home_assistant import HomeAssistantDevice, make_object_id
from mien.integrations.mqtt import MqttPublisher
from mien.integrations.webhook import WebhookPublisher
from tests.fake_servers import FakeWebhook, MqttSubscriber, wait_until


def test_object_ids_are_unique_and_ascii():
    names = ["door", "Door", "front door", "front_door", "front-door", "현관", "차고", "дверь", "a/b", "#"]
    ids = [make_object_id(name) for name in names]
    assert len(set(ids)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]+", object_id) for object_id in ids)


def test_newest_appearances_are_delivered_late_after_outage(stop_on_exit, monkeypatch):
    monkeypatch.setattr(publisher, "MAX_EVENT_AGE_SECONDS", 0.1)
    webhook_server = stop_on_exit(FakeWebhook())
    with WebhookPublisher(webhook_server.url) as webhook:
        for index in range(150):
            webhook.publish_event({"event": "seen", "number": index})
            webhook.publish_event({"event": "appearance", "number": index})
        wait_until(lambda: webhook.problem)
        webhook_server.start()
        wait_until(lambda: len(webhook_server.events) >= 100)
    assert webhook_server.events == [{"event": "appearance", "number": index, "late": True} for index in range(50, 150)]
    assert webhook.problem is None


def test_discovery_and_state_are_resent_after_restart(mosquitto):
    config_topic = "homeassistant/binary_sensor/mien--door/config"
    with MqttPublisher(mosquitto.url, has_status=True) as mqtt:
        HomeAssistantDevice(mqtt, "door").publish_state(is_up=True, is_occupied=True)
        for _ in range(2):
            wait_until(lambda: mqtt.problem)
            with MqttSubscriber(mosquitto.start()) as subscriber:
                wait_until(lambda: subscriber.last_payloads.get("mien/status") == b"online")
                wait_until(lambda: len(subscriber.last_payloads) == 7)
                assert (
                    subscriber.last_payloads[json.loads(subscriber.last_payloads.pop(config_topic))["state_topic"]]
                    == b"ON"
                )
                subscriber.publish("homeassistant/status", "online")
                wait_until(lambda: config_topic in subscriber.last_payloads)
                with MqttSubscriber(mosquitto) as late_subscriber:
                    wait_until(lambda: late_subscriber.last_payloads.get("mien/door/presence") == b"ON")
            mosquitto.stop()


def test_picture_is_published_once_and_cleared_when_its_visit_is_gone(mosquitto):
    visit = {"name": "Ada", "time": "2026-05-31T18:30", "visit": "a"}

    def get_pictures():
        return [message.payload for message in subscriber.messages if message.topic == "mien/door/picture"]

    def get_status_count():
        return [message.payload for message in subscriber.messages if message.topic == "mien/status"].count(b"online")

    with MqttSubscriber(mosquitto.start()) as subscriber:
        with MqttPublisher(mosquitto.url, has_status=True) as mqtt:
            HomeAssistantDevice(mqtt, "door").publish_person(visit, b"face")
            wait_until(lambda: get_pictures() and get_status_count() == 1)
            subscriber.publish("homeassistant/status", "online")
            wait_until(lambda: get_status_count() == 2)
        with MqttPublisher(mosquitto.url, has_status=True) as mqtt:
            device = HomeAssistantDevice(mqtt, "door")
            device.publish_person(visit | {"name": "Lovelace"})
            wait_until(lambda: b"Lovelace" in subscriber.last_payloads["mien/door/person"])
            assert get_pictures() == [b"face"]
            wait_until(lambda: device.publish_person(None) or get_pictures() == [b"face", b""])


@pytest.mark.parametrize("secret", [None, "hüsh"])
def test_webhook_body_is_signed_if_secret_is_set(stop_on_exit, secret):
    class RawWebhook(FakeWebhook):
        def handle_request(self, request):
            body = request.rfile.read(int(request.headers["Content-Length"]))
            self.events.append((body, request.headers["X-Mien-Signature"]))
            self.send_response(request, 200)

    server = stop_on_exit(RawWebhook()).start()
    with WebhookPublisher(server.url, secret) as webhook:
        webhook.publish_event({"event": "seen", "name": "Zoë"})
    ((body, signature),) = server.events
    assert signature == (secret and "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest())


def test_wait_until_connected_raises_for_unreachable_broker(mosquitto):
    with pytest.raises(MienError, match="does not answer"), MqttPublisher(mosquitto.url) as mqtt:
        mqtt.wait_until_connected()


def test_webhook_reports_redirect_and_never_logs_url(stop_on_exit, caplog):
    class RedirectingWebhook(FakeWebhook):
        def handle_request(self, request):
            self.events.append(request.path)
            self.send_response(request, 307, Location="/elsewhere")

    caplog.set_level("INFO")
    server = stop_on_exit(RedirectingWebhook()).start()
    with WebhookPublisher(f"{server.url}/secret") as webhook:
        webhook.publish_event({"event": "seen"})
    assert server.events == ["/secret"]
    assert "status 307" in webhook.problem
    assert "secret" not in caplog.text
