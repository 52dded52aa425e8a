"""Browser actions, upload payloads and request interception for the web page's tests."""

import io
import time
from contextlib import suppress

from PIL import Image
from playwright.sync_api import Error, expect

from tests.sample_images import read_pixels

HTML_INJECTION = "<img src=x onerror=alert(1)> & Zoë"
PHONE_VIEWPORT = {"width": 360, "height": 700}
INITIAL_FACE_COUNTS = {"Barack Obama": 1, "Eileen Collins": 1}
TIMEOUT_SECONDS = 30


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def click_menu_item(page, name):
    click_button(page, "More")
    click_button(page, name)


def open_view(page, name):
    page.get_by_role("banner").get_by_role("link", name=name, exact=True).click()


def open_tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()


def open_person(page, name):
    open_view(page, "People")
    page.locator(".person", has_text=name).click()
    expect(page.locator(".tabs")).to_contain_text("Enrolled")


def press_keys(page, *key_names):
    for key_name in key_names:
        page.keyboard.press(key_name)


def assert_fits_viewport(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def patch_json(page, url_pattern, update_body):
    """Pass each JSON response to `url_pattern` through `update_body`, which returns the new body."""

    def handle_route(route):
        with suppress(Error):  # the page may abort the request, or close
            route.fulfill(json=update_body(route.fetch().json()))

    page.route(f"**{url_pattern}", handle_route)


def submit_name(page, name):
    page.get_by_label("Name", exact=True).fill(name)
    page.keyboard.press("Enter")


def choose_files(page, scope, *files):
    with page.expect_file_chooser() as chooser:
        scope.get_by_role("button", name="Choose").click()
    chooser.value.set_files(files)


def drop_paths(page, target, *paths):
    """Drop `paths` on `target` through the DevTools protocol, which also supports directories."""
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    center = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    drag_data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "data": drag_data, **center})


def make_upload(pixels, name="image.png"):
    """Return `pixels` as a Playwright file payload called `name`."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return {"name": name, "mimeType": "image/png", "buffer": buffer.getvalue()}


def make_distinct_uploads(path, count):
    """Return `count` payloads, each a different crop of the image at `path`."""
    return [make_upload(read_pixels(path)[offset:], f"{offset}.png") for offset in range(count)]


class RequestBlocker:
    """Blocks one request to `url_pattern`, the one after the first `skip_count`, until it is released."""

    def __init__(self, page, url_pattern, skip_count=0):
        self.request_count = 0
        self._page = page
        self._skip_count = skip_count
        self._blocked_route = None
        page.route(f"**{url_pattern}", self._handle_route)

    def wait_for_request(self):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self._blocked_route is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"Request {self._skip_count + 1} not received within {TIMEOUT_SECONDS} s")
            self._page.wait_for_timeout(20)

    def release_request(self):
        self._blocked_route.continue_()

    def _handle_route(self, route):
        self.request_count += 1
        if self.request_count == self._skip_count + 1:
            self._blocked_route = route
        else:
            route.continue_()
