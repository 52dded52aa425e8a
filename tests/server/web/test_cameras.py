"""The Cameras view's live video and status. These tests share a second server, which watches cameras."""

import pytest
from playwright.sync_api import expect

import mien
from mien.cameras.config import ServiceConfig
from mien.cameras.service import CameraService
from mien.server.app import create_app
from mien.server.settings import Settings
from tests.fake_servers import FakeCamera
from tests.sample_images import OBAMA, SPEECH
from tests.sample_videos import make_frame
from tests.server.conftest import serve_in_thread
from tests.server.process import API_KEY
from tests.server.web.helpers import (
    HTML_INJECTION,
    PHONE_VIEWPORT,
    assert_fits_viewport,
    click_button,
    open_view,
    patch_json,
)


class PasswordProtectedCamera(FakeCamera):
    def handle_request(self, request):
        request.send_error(401)


@pytest.fixture(scope="module")
def door_camera():
    camera = FakeCamera().start()
    yield camera
    camera.stop()


@pytest.fixture(scope="module")
def client(engine, door_camera, tmp_path_factory):
    """Serve one working camera, and one that refuses the password. Liveness is off, since every sample is a print."""
    locked_camera = PasswordProtectedCamera().start()
    cameras = {"door": {"url": door_camera.url, "liveness": "off"}, HTML_INJECTION: {"url": locked_camera.url}}
    with mien.Gallery(tmp_path_factory.mktemp("cameras") / "people.db", engine) as gallery:
        gallery.enroll("Barack Obama", OBAMA)
        with (
            CameraService(gallery, ServiceConfig.model_validate({"cameras": cameras})) as service,
            serve_in_thread(create_app(gallery, Settings(API_KEY), service)) as client,
        ):
            yield client
    locked_camera.stop()


@pytest.fixture
def door_card(page, door_camera):
    door_camera.show(make_frame(None))
    card = page.get_by_role("article", name="door")
    expect(card.get_by_role("img")).to_be_visible()
    return card


def test_video_shows_name_and_visit_appears_when_it_starts(page, door_camera, door_card):
    page.set_viewport_size(PHONE_VIEWPORT)
    door_camera.show(make_frame(SPEECH))
    expect(door_card.locator(".face-label")).to_have_text("Barack Obama")
    expect(page.locator(".visit.active h3")).to_have_text("Barack Obama")
    assert_fits_viewport(page)

    click_button(door_card, "Fill the screen")
    expect(door_card).to_contain_class("expanded")
    expect(page.get_by_role("link")).to_have_count(0)
    assert door_card.bounding_box() == {"x": 0, "y": 0, **PHONE_VIEWPORT}
    page.keyboard.press("Escape")
    expect(door_card).not_to_contain_class("expanded")


def test_expanded_camera_keeps_screen_on(page, door_card):
    page.evaluate("""() => {
        window.lockCount = 0;
        navigator.wakeLock.request = async () => {
            lockCount++;
            return { release: () => lockCount-- };
        };
    }""")
    click_button(door_card, "Fill the screen")
    assert page.evaluate("lockCount") == 1
    page.keyboard.press("Escape")
    expect(door_card).not_to_contain_class("expanded")
    assert page.evaluate("lockCount") == 0


def test_spoof_is_not_labelled_as_person(page, door_card):
    faces = [{"box": [0.3, 0.2, 0.6, 0.7], "name": "Barack Obama", "live": False}]
    patch_json(page, "/api/cameras/frame?*", lambda frame: frame | {"faces": faces})
    expect(door_card.locator(".face-label.spoof")).to_have_text("Photo or screen of Barack Obama")


def test_caption_names_only_faces_in_frame(page, door_card):
    faces = [{"box": [0.3, 0.2, 0.6, 0.7], "name": None, "live": True}]

    def add_recent_visitors(status):
        present = ["Barack Obama", None, None]
        return status | {"cameras": [camera | {"present": present} for camera in status["cameras"]]}

    patch_json(page, "/api/cameras", add_recent_visitors)
    expect(door_card.locator(".scene")).to_have_text("Just seen: Barack Obama, 2 strangers")
    patch_json(page, "/api/cameras/frame?*", lambda frame: frame | {"faces": faces})
    expect(door_card.locator(".scene")).to_have_text("1 stranger")


def test_connection_that_hangs_is_reported(page, door_card):
    page.evaluate("""() => {
        const createTimeout = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = (milliseconds) => createTimeout(milliseconds / 100);
    }""")
    page.route("**/api/**", lambda route: None)
    expect(door_card).to_contain_text("No connection")
    expect(door_card.get_by_role("img")).to_have_count(0)


def test_video_plays_with_read_key_and_unknown_expanded_camera(page, client, door_card):
    key = client.post("/api/keys", json={"name": "tablet", "scopes": ["read"]}).json()["key"]
    page.evaluate("key => localStorage.setItem('mien-key', key)", key)
    page.goto("/#cameras?expand=removed")
    page.reload()
    expect(door_card.get_by_role("img")).to_be_visible()
    expect(page.get_by_label("Where")).to_be_visible()
    expect(page.locator("#error-banner")).to_be_empty()


def test_movement_without_face_is_not_reported_as_empty_scene(page, door_card):
    def add_motion(status):
        return status | {"cameras": [camera | {"motion": True, "present": []} for camera in status["cameras"]]}

    patch_json(page, "/api/cameras", add_motion)
    expect(door_card).to_contain_text("Movement, no face seen")


def test_camera_that_is_down_shows_cause_and_time(page):
    card = page.get_by_role("article", name=HTML_INJECTION)
    expect(card.locator(".error")).to_contain_text("password")
    expect(card).to_contain_text("Down")
    expect(card.locator(".scene")).to_contain_text("Since")


def test_polling_resumes_after_server_was_unreachable(page, door_camera, door_card):
    page.route("**/api/**", lambda route: route.abort("connectionrefused"))
    expect(door_card).to_contain_text("No connection")
    expect(door_card.get_by_role("img")).to_have_count(0)
    expect(door_card.locator(".scene")).to_be_empty()
    door_camera.show(make_frame(SPEECH))
    page.unroute("**/api/**")
    expect(door_card.locator(".scene")).to_have_text("Barack Obama")
    expect(page.locator("#error-banner")).to_be_empty()


def test_no_frame_is_requested_from_another_view(page, door_card):
    open_view(page, "People")
    expect(page.locator(".person img")).to_be_visible()
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.wait_for_event("response", lambda response: response.url.endswith("/api/revision"))
    assert not [url for url in request_urls if "/api/cameras" in url]
