import base64
import json
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import mien
from mien.cameras import retention
from mien.storage.errors import StorageError
from tests.fake_servers import FakeCamera, FakeWebhook, MqttSubscriber, wait_until
from tests.sample_images import COLLINS, HOPPER, SPEECH, parse_json_lines
from tests.sample_videos import make_frame
from tests.server.process import create_client, serve_in_subprocess


@pytest.fixture
def fake_camera(stop_on_exit):
    return stop_on_exit(FakeCamera())


@pytest.fixture
def library(gallery):
    return mien.Library(gallery)


def simulate_visit(camera, service_camera, path):
    camera.show(make_frame(path))
    wait_until(lambda: service_camera.to_json()["present"])
    camera.show(make_frame(None))
    wait_until(lambda: not service_camera.to_json()["present"])


def test_unavailable_camera_and_broker_are_reported_and_reconnected(
    start_service, fake_camera, mosquitto, library, gallery, caplog
):
    secret_url = fake_camera.url.replace("//", "//ada:hush@") + "/hush"
    service = start_service(
        cameras={"현관": {"url": secret_url}}, mqtt={"url": mosquitto.url.replace("//", "//ada:hush@")}
    )
    camera = service.cameras["현관"]
    wait_until(lambda: "refused the connection" in camera.problem and not service.to_json()["outputs"][0]["up"])
    statuses = [json.dumps(service.to_json())]
    with MqttSubscriber(mosquitto.start()) as subscriber:
        wait_until(lambda: subscriber.last_payloads.get("mien/status") == b"online")
        sensor, presence, image_entity = wait_until(lambda: len(matches := get_entities(subscriber)) == 3 and matches)
        available = sensor["availability"][1]["topic"]
        start_time = datetime.now(UTC)
        fake_camera.start().show(make_frame(SPEECH))
        wait_until(
            lambda: (
                subscriber.last_payloads.get(presence["state_topic"]) == b"ON"
                and subscriber.last_payloads.get(available) == b"online"
            )
        )
        assert json.loads(subscriber.last_payloads[sensor["state_topic"]])["state"] == "Barack Obama"
        (entity_event,) = wait_until(lambda: subscriber.get_json_payloads(available.replace("available", "event")))
        assert (entity_event["event_type"], entity_event["name"]) == ("seen", "Barack Obama")
        assert gallery.identify(subscriber.last_payloads[image_entity["image_topic"]])[0].name == "Barack Obama"

        fake_camera.stop()
        (record,) = wait_until(lambda: subscriber.get_json_payloads("mien/appearance"))
        wait_until(
            lambda: (
                (subscriber.last_payloads[available], subscriber.last_payloads[presence["state_topic"]])
                == (b"offline", b"OFF")
            )
        )
        (visit,) = library.visits()
        assert (record["id"], record["camera"], record["name"]) == (visit.id, "현관", "Barack Obama")
        assert start_time <= visit.start <= visit.end <= datetime.now(UTC)
        assert gallery.identify(library.frame(visit.id))[0].name == "Barack Obama"

        gallery.rename("Barack Obama", "Barry")
        wait_until(lambda: json.loads(subscriber.last_payloads[sensor["state_topic"]])["state"] == "Barry")
        assert [message.topic for message in subscriber.messages].count(image_entity["image_topic"]) == 1

        gallery.forget("Barry")
        wait_until(
            lambda: (
                (subscriber.last_payloads[image_entity["image_topic"]], subscriber.last_payloads[sensor["state_topic"]])
                == (b"", b'{"state": null}')
            )
        )
        assert library.visits() == []

        fake_camera.start().show(make_frame(HOPPER))
        wait_until(lambda: subscriber.get_json_payloads("mien/stranger"))
        assert json.loads(subscriber.last_payloads[sensor["state_topic"]])["state"] == "Unknown person"
    assert "hush" not in repr([statuses, caplog.text, [message.payload for message in subscriber.messages]])


def get_entities(subscriber):
    matches = {
        topic.split("/")[1]: json.loads(text)
        for topic, text in subscriber.last_payloads.copy().items()
        if "/config" in topic
    }
    return [matches[kind] for kind in ("sensor", "binary_sensor", "image") if kind in matches]


def test_naming_group_names_stored_and_active_visits(start_service, fake_camera, library, stop_on_exit):
    webhook_server = stop_on_exit(FakeWebhook()).start()
    camera = start_service(
        cameras={"door": {"url": fake_camera.start().url}}, webhook={"url": webhook_server.url}
    ).cameras["door"]
    for _ in range(2):
        simulate_visit(fake_camera, camera, HOPPER)
    second, first = wait_until(lambda: len(matches := library.visits(unnamed=True)) == 2 and matches)
    assert first.face.group == second.face.group
    fake_camera.show(make_frame(HOPPER))
    wait_until(lambda: camera.to_json()["present"] == [None])
    library.name("Grace Hopper", groups=[first.face.group])
    stranger_event, seen_event = wait_until(
        lambda: webhook_server.events[-1]["event"] == "seen" and webhook_server.events[-2:]
    )
    assert (stranger_event["name"], seen_event["name"], seen_event["visit"]) == (
        None,
        "Grace Hopper",
        stranger_event["visit"],
    )
    assert [visit.name for visit in library.visits()] == ["Grace Hopper"] * 2


def test_face_outside_zones_is_not_identified_or_stored(start_service, fake_camera, library, gallery):
    fake_camera.start().show(np.hstack([make_frame(COLLINS), make_frame(SPEECH)]))
    camera = start_service(cameras={"door": {"url": fake_camera.url, "zones": [[0.5, 0, 1, 1]]}}).cameras["door"]
    assert wait_until(lambda: camera.to_json()["present"]) == ["Barack Obama"]
    fake_camera.stop()
    (visit,) = wait_until(library.visits)
    assert visit.face.box.x0 > 320
    assert {result.name for result in gallery.identify(library.frame(visit.id))} - {None} == {"Barack Obama"}


def test_static_scene_is_analyzed_once(start_service, fake_camera, monkeypatch):
    find_calls = []
    find = mien.Engine.find
    monkeypatch.setattr(mien.Engine, "find", lambda *arguments: find_calls.append(1) or find(*arguments))
    camera = start_service(cameras={"door": {"url": fake_camera.start().url}}).cameras["door"]
    frames = {}
    wait_until(lambda: frames.update({id(frame := camera.get_preview()): frame}) or len(frames) > 10)
    assert len(find_calls) == 1


def test_visit_is_stored_after_database_recovers(start_service, fake_camera, library, monkeypatch):
    def raise_storage_error(*_, **__):
        raise StorageError("The disk is full.")

    camera = start_service(cameras={"door": {"url": fake_camera.start().url}}).cameras["door"]
    with monkeypatch.context() as patch:
        patch.setattr(mien.Library, "record", raise_storage_error)
        simulate_visit(fake_camera, camera, SPEECH)
        wait_until(lambda: camera.to_json()["problem"] == "The disk is full.")
    assert [visit.name for visit in wait_until(library.visits)] == ["Barack Obama"]


def test_expired_visits_are_deleted_by_default(start_service, fake_camera, library, engine, monkeypatch):
    monkeypatch.setattr(retention, "_RETENTION_INTERVAL_SECONDS", 0.1)
    for path, name, days in [(HOPPER, None, (6, 8)), (SPEECH, "Barack Obama", (29, 31))]:
        for timestamp in (datetime.now(UTC) - timedelta(age) for age in days):
            library.record(
                "door", make_frame(path), engine.main_face(make_frame(path)), start=timestamp, end=timestamp, name=name
            )
    start_service(cameras={"door": {"url": fake_camera.url}})
    remaining = wait_until(lambda: len(matches := library.visits()) == 2 and matches)
    assert [(datetime.now(UTC) - visit.end).days for visit in remaining] == [6, 29]


def test_serve_stores_active_visit_on_sigterm_and_publishes_last_will_on_kill(
    fake_camera, mosquitto, tmp_path, command, engine
):
    with mien.Gallery(tmp_path / "gallery.db", engine) as gallery:
        gallery.enroll("Eileen Collins", COLLINS)
    fake_camera.start().show(make_frame(COLLINS))
    (config_path := tmp_path / "cameras.toml").write_text(
        f'cameras.door.url = "{fake_camera.url}"\ncameras.door.liveness = "off"\nmqtt.url = "{mosquitto.url}"'
    )
    with MqttSubscriber(mosquitto.start()) as subscriber:
        with (
            serve_in_subprocess(tmp_path, "--cameras", config_path, stderr=subprocess.DEVNULL) as server,
            create_client(server.url) as client,
        ):
            wait_until(lambda: client.get("/api/cameras").json()["cameras"][0]["present"] == ["Eileen Collins"])
            wait_until(lambda: client.get("/api/cameras/latest", params={"name": "door"}).is_success)
            assert engine.verify(client.get("/api/cameras/latest", params={"name": "door"}).content, COLLINS)
            assert client.get("/api/cameras/latest", params={"name": fake_camera.url}).status_code == 404
            assert 'mien_camera_up{camera="door"} 1.0' in client.get("/metrics").text
            (active_visit,) = wait_until(lambda: client.get("/api/cameras").json()["cameras"][0]["visits"])
            portrait = client.get("/api/cameras/portrait", params={"name": "door", "visit": active_visit["visit"]})
            assert engine.verify(portrait.content, COLLINS)
            first = client.get("/api/cameras/frame", params={"name": "door"}).json()
            second = client.get("/api/cameras/frame", params={"name": "door", "after": first["sequence"]}).json()
            assert second["sequence"] > first["sequence"]
            face = engine.main_face(base64.b64decode(second["image"].partition(",")[2]))
            (label,) = second["faces"]
            assert label["name"] == "Eileen Collins"
            assert label["box"] == pytest.approx(np.divide(face.box, (320, 240, 320, 240)), abs=0.03)
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(120) == 0
        wait_until(lambda: subscriber.last_payloads["mien/status"] == b"offline")
        (visit,) = parse_json_lines(command("events", "--json", "--gallery", tmp_path / "gallery.db"))
        assert (visit["camera"], visit["name"]) == ("door", "Eileen Collins")
        assert visit["visit"] == active_visit["visit"]

        with (
            serve_in_subprocess(tmp_path, "--cameras", config_path, stderr=subprocess.DEVNULL) as server,
            create_client(server.url) as client,
        ):
            assert client.get("/api/events", params={"name": "eileen collins"}).json() == [visit]
            assert client.get("/api/events", params={"until": "2020-01-01"}).json() == []
            assert client.get("/api/events", params={"since": "yesterday"}).status_code == 422
            assert engine.verify(client.get(f"/api/events/{visit['id']}/frame").content, COLLINS)
            wait_until(lambda: subscriber.last_payloads["mien/status"] == b"online")
        wait_until(lambda: subscriber.last_payloads["mien/status"] == b"offline")


def test_invalid_config_stops_serve_before_gallery_is_created(command, tmp_path):
    (tmp_path / "cameras.toml").write_text("[cameras.door]\nurl = 0")
    with pytest.raises(mien.MienError, match=r"cameras\.door\.url should be text"):
        command("serve", "--cameras", tmp_path / "cameras.toml", "--gallery", tmp_path / "new.db")
    assert not (tmp_path / "new.db").exists()
