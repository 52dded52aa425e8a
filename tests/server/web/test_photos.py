"""The photo grid, its search, and the viewer."""

import re
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

import mien
from tests import sample_images
from tests.server.web.helpers import (
    PHONE_VIEWPORT,
    RequestBlocker,
    assert_fits_viewport,
    click_button,
    click_menu_item,
    open_person,
    open_view,
    press_keys,
    submit_name,
)


@pytest.fixture
def tiles(library, page):
    open_view(page, "Photos")
    tiles = page.locator(".tile")
    expect(tiles).to_have_count(7)
    return tiles


def test_empty_library_shows_serve_command(page):
    open_view(page, "Photos")
    expect(page.get_by_text("mien serve ~/Pictures")).to_be_visible()


def test_grid_has_month_headings_and_crops_nothing(library, page, tiles):
    expect(page.locator(".months h2").last).to_have_text("June 2010")
    for tile, photo in zip(tiles.all(), library.find(), strict=True):
        box = tile.bounding_box()
        assert box["width"] / box["height"] == pytest.approx(photo.width / photo.height, rel=0.01)


def test_filters_and_open_photo_survive_reload_and_back(page, tiles):
    page.get_by_role("searchbox", name="People").fill("obama")
    press_keys(page, "Enter")
    expect(tiles).to_have_count(3)
    page.get_by_label("From", exact=True).fill("2012-01-01")
    expect(tiles).to_have_count(1)
    tiles.click()
    page.reload()
    expect(page.locator(".viewer .face-label")).to_have_text(["Barack Obama"])
    page.go_back()
    expect(page.locator(".viewer")).to_have_count(0)
    expect(page.get_by_label("From", exact=True)).to_have_value("2012-01-01")
    page.go_back()
    expect(tiles).to_have_count(3)


def test_reversed_date_range_is_explained(page, tiles):
    page.get_by_label("From", exact=True).fill("2015-01-01")
    page.get_by_label("To", exact=True).fill("2012-01-01")
    expect(page.get_by_text("The date range ends before it starts")).to_be_visible()
    expect(tiles).to_have_count(0)


def test_viewer_on_phone_corrects_name_and_plays_video(page, tiles):
    page.set_viewport_size(PHONE_VIEWPORT)
    viewer = page.locator(".viewer")
    page.get_by_role("button", name="two.jpg").click()
    expect(viewer.locator(".face-box")).to_have_count(2)
    viewer.locator(".face-box.identified").click()
    click_button(viewer, "Not this person")
    expect(viewer.locator(".face-box.identified")).to_have_count(0)
    expect(viewer.get_by_text("Noted: not Barack Obama")).to_be_in_viewport(ratio=1)
    click_button(viewer, "Undo")
    expect(viewer.locator(".face-box.identified")).to_have_attribute("title", "Barack Obama")
    assert viewer.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
    click_button(viewer.locator("header"), "Close")

    with page.expect_file_chooser() as chooser:
        click_button(page, "Find a face…")
    chooser.value.set_files(sample_images.COLLINS)
    expect(tiles).to_have_count(1)
    assert_fits_viewport(page)
    tiles.click()
    expect(viewer.locator(".face-box.identified")).to_have_attribute("title", "Eileen Collins")
    viewer.get_by_role("button", name="Play from").click()
    expect(viewer.locator("video")).to_have_js_property("ended", True)
    assert viewer.locator("video").evaluate("video => video.played.start(0)") > 1.9


@pytest.fixture
def many_tiles(library, client, page):
    """Serve 200 copies of one record, with the ids from 1000, because indexing that many files is slow."""
    photo = client.get("/api/library/photos").json()[-1]
    image = client.get(f"/api/library/photos/{photo['id']}/picture", params={"max_side": 64}).content

    def list_photos(route):
        query = parse_qs(urlsplit(route.request.url).query)
        offset = int(query["offset"][0])
        photo_ids = range(1000, 1200)[offset : offset + int(query["limit"][0])]
        route.fulfill(json=[photo | {"id": photo_id, "path": f"{photo_id}.jpg"} for photo_id in photo_ids])

    page.route("**/api/library/photos?*", list_photos)
    page.route("**/api/library/photos/1*", lambda route: route.fulfill(json=photo))
    page.route("**/picture?max_side=2048*", lambda route: route.fulfill(body=image, content_type="image/jpeg"))
    page.set_viewport_size(PHONE_VIEWPORT)
    return page.locator(".tile")


def test_scrolling_and_next_continue_past_each_page(page, many_tiles):
    page.goto("/#photos?photo=1059")
    expect(many_tiles).to_have_count(60)
    click_button(page, "Next")
    expect(page).to_have_url(re.compile("photo=1060"))
    press_keys(page, "Escape")
    expect(many_tiles.nth(60)).to_be_focused()
    for loaded_count in (120, 180):
        many_tiles.nth(loaded_count - 1).scroll_into_view_if_needed()
    expect(many_tiles).to_have_count(200)


def test_link_to_photo_beyond_first_page_has_neighbors(page, many_tiles):
    page.goto("/#photos?photo=1130")
    click_button(page, "Previous")
    expect(page).to_have_url(re.compile("photo=1129"))


def test_slow_thumbnails_leave_connections_free(page, many_tiles):
    pending_routes = []
    page.route("**/picture?max_side=560*", lambda route: pending_routes.append(route))
    page.goto("/#photos")
    many_tiles.first.click()
    expect(page.locator(".viewer .face-label")).to_have_text(["Barack Obama"])
    assert len(pending_routes) == 3


def test_viewer_shows_thumbnail_until_image_arrives_and_then_zooms(page, tiles):
    tile = page.get_by_role("button", name="two.jpg")
    expect(tile.locator("img")).to_be_visible()
    blocker = RequestBlocker(page, "/picture?max_side=2048*")
    tile.click()
    expect(page.locator(".viewer .media > img")).to_be_visible()
    expect(page.locator(".viewer h2")).to_have_text("June 1, 2012")
    blocker.wait_for_request()
    blocker.release_request()

    image = page.locator(".viewer .face-overlay img")
    initial_width = image.bounding_box()["width"]
    image.click()
    assert image.bounding_box()["width"] == pytest.approx(2.5 * initial_width, abs=1)
    with page.expect_download() as download:
        click_button(page.locator(".viewer"), "Download ZIP")
    assert download.value.suggested_filename == "two.zip"


def test_viewer_keeps_navigation_after_photo_leaves_results(library, page):
    viewer = page.locator(".viewer")
    open_person(page, "Barack Obama")
    page.get_by_role("button", name="two.jpg").click()
    click_button(viewer, "Faces")
    expect(viewer.locator("h3")).to_have_text(["Unknown", "Barack Obama"])
    click_button(viewer, "Not this person")
    expect(page.locator(".tile")).to_have_count(2)
    click_button(viewer, "Next")
    expect(viewer).to_have_accessible_name("portrait.jpg")


def test_search_results_follow_changes_made_elsewhere(library, page, tiles):
    page.get_by_role("button", name="Eileen Collins", exact=True).click()
    expect(tiles).to_have_count(1)
    library.name("Eileen Collins", groups=[library.groups()[0].id])
    expect(tiles).to_have_count(4)
    tiles.last.click()
    expect(page.locator(".viewer .face-label")).to_have_text(["Eileen Collins"])
    library.undo()
    expect(page.locator(".viewer .face-label")).to_have_count(0)


def test_phone_shows_dates_on_request(page, tiles):
    page.set_viewport_size(PHONE_VIEWPORT)
    expect(page.get_by_label("From", exact=True)).to_be_hidden()
    assert tiles.first.bounding_box()["y"] < PHONE_VIEWPORT["height"] / 2
    click_button(page, "Dates")
    page.get_by_label("From", exact=True).fill("2015-01-01")
    expect(tiles).to_have_count(2)
    assert_fits_viewport(page)


def test_marking_can_be_cancelled_and_wrong_box_removed(page, tiles):
    boxes = page.locator(".viewer .face-box")
    page.get_by_role("button", name="two.jpg").click()
    click_button(page, "Faces")
    click_button(page, "Mark a missed face")
    click_button(page, "Cancel")
    expect(page.get_by_text("Drag a box")).to_be_hidden()

    click_button(page, "Mark a missed face")
    press_keys(page, "Enter")
    click_button(page.get_by_role("dialog", name="Who is this?"), "Cancel")
    expect(boxes).to_have_count(3)
    click_button(page.locator(".face-row").nth(1), "Not a face")
    expect(boxes).to_have_count(2)


def test_missed_face_can_be_marked_and_named(library, page, tiles):
    page.get_by_role("button", name="two.jpg").click()
    click_button(page, "Faces")
    click_button(page, "Mark a missed face")
    image_box = page.locator(".box-selector").bounding_box()
    for step, (x, y) in enumerate([(0.4, 0.6), (0.6, 0.85)]):
        page.mouse.move(image_box["x"] + x * image_box["width"], image_box["y"] + y * image_box["height"])
        (page.mouse.up if step else page.mouse.down)()
    submit_name(page, "Hidden")
    expect(page.locator(".face-label", has_text="Hidden")).to_be_visible()
    (photo,) = library.find("Hidden")
    (face,) = [face for face in photo.faces if face.name == "Hidden"]
    assert 0.4 < (face.box.x0 + face.box.x1) / 2 / photo.width < 0.6
    assert 0.6 < (face.box.y0 + face.box.y1) / 2 / photo.height < 0.85


def test_rescan_shows_new_file_with_guessed_date_and_tags_are_written(gallery, page, tmp_path):
    directory = tmp_path / "pictures"
    directory.mkdir()
    shutil.copy(sample_images.SPEECH, directory)
    open_view(page, "Photos")
    mien.Library(gallery).index(directory)
    expect(page.locator(".tile")).to_have_count(1)
    expect(page.locator(".tile")).to_contain_text("Date guessed", use_inner_text=True)

    shutil.copy(sample_images.COLLINS, directory)
    click_menu_item(page, "Rescan")
    expect(page.locator("#notification")).to_contain_text("The library is up to date")
    expect(page.locator(".tile")).to_have_count(2)
    click_menu_item(page, "Write tags…")
    click_button(page, "Write tags")
    expect(page.locator("#notification")).to_contain_text("Wrote 2 sidecars")
    assert "Barack Obama" in (directory / "speech.jpg.xmp").read_text()


def test_photo_without_faces_can_be_opened_for_marking(gallery, page, tmp_path):
    Image.new("RGB", (320, 240), "teal").save(tmp_path / "wall.png")
    shutil.copy(sample_images.SPEECH, tmp_path)
    mien.Library(gallery).index(tmp_path)
    open_view(page, "Photos")
    click_button(page, "More")
    page.get_by_role("link", name="Photos without faces").click()
    expect(page.locator(".tile")).to_have_accessible_name(re.compile("^wall.png"))
    page.locator(".tile").click()
    click_button(page, "Faces")
    expect(page.get_by_role("button", name="Mark a missed face")).to_be_visible()


def test_index_progress_is_shown(client, page):
    status = client.get("/api/library/status").json() | {"state": "indexing", "done": 30, "total": 120}
    page.route("**/api/library/status", lambda route: route.fulfill(json=status))
    expect(page.get_by_role("progressbar", name="Indexing 30 of 120 files")).to_have_js_property("value", 0.25)
