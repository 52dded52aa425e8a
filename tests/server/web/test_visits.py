"""The Cameras view's stored visits."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

import mien
from tests.fake_servers import encode_jpeg
from tests.sample_images import HOPPER, SPEECH
from tests.sample_videos import make_frame
from tests.server.web.helpers import HTML_INJECTION, click_button, open_tab, open_view, submit_name

YESTERDAY = f"{datetime.now() - timedelta(1):%Y-%m-%d}"


def record_visit(gallery, camera_name, path, age_days=0, **options):
    timestamp = datetime.now(UTC) - timedelta(age_days)
    pixels = make_frame(path, age_days)
    face = gallery.engine.main_face(pixels)
    library = mien.Library(gallery)
    library.record(camera_name, pixels, face, start=timestamp, end=timestamp, frame=encode_jpeg(pixels), **options)


@pytest.fixture
def headings(gallery, page):
    """Open the timeline, with a named visit today and two earlier visits of one stranger. Return their headings."""
    record_visit(gallery, "door", SPEECH, name="Barack Obama")
    record_visit(gallery, HTML_INJECTION, HOPPER, 1)
    record_visit(gallery, "door", HOPPER, 2)
    open_view(page, "Cameras")
    headings = page.locator(".visit h3")
    expect(headings).to_have_text(["Barack Obama", "Stranger", "Stranger"])
    return headings


def test_all_visits_drops_filters_and_follows_new_name(page, headings):
    page.get_by_label("Where").select_option(HTML_INJECTION)
    page.get_by_label("Day").fill(YESTERDAY)
    expect(headings).to_have_text(["Stranger"])
    click_button(page, "Show the whole picture")
    expect(page.locator("dialog img")).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("link", name="All visits").click()
    expect(headings).to_have_text(["Stranger"] * 2)
    click_button(page.locator(".visit").first, "Name…")
    submit_name(page, "Grace Hopper")
    expect(headings).to_have_text(["Grace Hopper"] * 2)


def test_visitors_to_name_shows_new_visitor_after_filtering(gallery, page, headings):
    page.get_by_label("Day").fill(YESTERDAY)
    expect(headings).to_have_count(1)
    open_tab(page, "Visitors to name")
    expect(page.locator(".group h2")).to_have_text(["2 faces"])
    record_visit(gallery, "door", HOPPER)
    expect(page.locator(".group h2")).to_have_text(["3 faces"])

    page.get_by_role("button", name="Ignore").click()
    expect(page.get_by_text("No group is waiting")).to_be_visible()
    page.get_by_role("link", name="Show ignored visitors").click()
    expect(page.get_by_role("button", name="Restore")).to_have_count(1)


def test_named_visit_can_be_corrected_and_deleted(gallery, page, headings):
    click_button(page, "This is…")
    submit_name(page, "His double")
    expect(headings.first).to_have_text("His double")
    click_button(page.locator(".visit").first, "Delete")
    click_button(page.get_by_role("dialog"), "Delete")
    expect(headings).to_have_text(["Stranger"] * 2)
    assert len(mien.Library(gallery).visits()) == 2


def test_double_click_does_not_confirm_deletion(gallery, page, headings):
    click_button(page.locator(".visit").first, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").hover()
    page.mouse.down(click_count=2)  # the second click, on the dialog that opened under the pointer
    page.mouse.up(click_count=2)
    click_button(page.get_by_role("dialog"), "Cancel")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert len(mien.Library(gallery).visits()) == 3


def test_spoof_is_marked_and_does_not_count_as_attendance(gallery, page, headings):
    record_visit(gallery, "door", SPEECH, name="Eileen Collins", is_live=False)
    expect(headings.first).to_have_text("Photo or screen of Eileen Collins")
    open_tab(page, "Attendance")
    expect(page.get_by_role("row", name="Eileen Collins")).to_contain_text("Absent")
    expect(page.get_by_role("row", name="Barack Obama").get_by_role("cell").last).to_have_text("1")
    with page.expect_download() as download:
        click_button(page, "Download CSV")
    assert "Barack Obama" in download.value.path().read_text(encoding="utf-8")
