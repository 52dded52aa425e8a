import itertools
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

import mien
from tests import sample_images
from tests.server.web.helpers import (
    PHONE_VIEWPORT,
    RequestBlocker,
    assert_fits_viewport,
    choose_files,
    click_button,
    drop_paths,
    make_distinct_uploads,
    make_upload,
    open_view,
)


@pytest.fixture
def masked_image(engine):
    return sample_images.add_mask(
        sample_images.read_pixels(sample_images.COLLINS), engine.main_face(sample_images.COLLINS)
    )


def read_luminance(image):
    """Return the green channel of the element `image`, resized to 16 by 16 pixels."""
    script = """image => {
        const context = new OffscreenCanvas(16, 16).getContext("2d");
        context.drawImage(image, 0, 0, 16, 16);
        return [...context.getImageData(0, 0, 16, 16).data].filter((_, index) => index % 4 == 1);
    }"""
    return np.array(image.evaluate(script), float).reshape(16, 16)


def test_drop_identifies_tiff_and_reports_non_image(page, tmp_path):
    (tmp_path / "notes.txt").write_text("text")
    Image.open(sample_images.COLLINS).save(tmp_path / "scan.tif", compression="jpeg")
    drop_paths(page, page.locator("#identify-input"), tmp_path / "notes.txt", tmp_path / "scan.tif")
    expect(page.get_by_role("alert")).to_contain_text("JPEG, PNG")
    expect(page.locator(".face-row h2")).to_have_text("Eileen Collins")


def test_drop_below_content_is_identified(page):
    drop_paths(page, page.get_by_role("contentinfo"), sample_images.COLLINS)
    expect(page.locator(".face-row h2")).to_have_text("Eileen Collins")


def test_webcam_capture_is_identified(page):
    click_button(page, "Use the camera")
    expect(page.locator("video")).to_have_js_property("readyState", 4)
    click_button(page, "Take the picture")
    expect(page.get_by_role("article", name="From the camera")).to_contain_text("No face found")


def test_dropped_directory_is_searched_recursively(page, tmp_path):
    subdirectory = tmp_path / "holiday/day 2"
    subdirectory.mkdir(parents=True)
    drop_paths(page, page.locator("#identify-input"), subdirectory)
    expect(page.locator("#notification")).to_contain_text("holds no pictures")

    shutil.copy(sample_images.SPEECH, subdirectory)
    shutil.copy(sample_images.COLLINS, subdirectory.parent)
    for file_name in ("._speech.jpg", "notes.txt"):
        (subdirectory / file_name).write_text("text")
    drop_paths(page, page.locator("#identify-input"), subdirectory.parent)
    expect(page.locator(".face-row h2")).to_have_text(["Barack Obama", "Eileen Collins"])
    expect(page.get_by_role("article")).to_have_count(2)


def test_deleted_or_oversized_file_is_reported_per_file(page, tmp_path):
    deleted_path = shutil.copy(sample_images.SPEECH, tmp_path / "gone.jpg")
    choose_files(page, page, deleted_path)
    expect(page.locator(".face-row h2")).to_have_text("Barack Obama")
    deleted_path.unlink()
    open_view(page, "People")
    open_view(page, "Identify")
    expect(page.get_by_role("alert")).to_contain_text("gone.jpg cannot be read")

    with (tmp_path / "large.jpg").open("wb") as file:
        file.truncate(60_000_000)
    choose_files(page, page, file.name)
    expect(page.get_by_role("article", name="large.jpg")).to_contain_text("exceeds 50 MB")
    expect(page.locator("#error-banner")).to_be_empty()


def test_network_failure_keeps_results_and_is_retried(page):
    headings = page.locator(".face-row h2")
    choose_files(page, page, sample_images.SPEECH)
    expect(headings).to_have_text(["Barack Obama"])

    page.route("**/api/identify", lambda route: route.abort())
    open_view(page, "People")
    open_view(page, "Identify")
    expect(page.locator(".result")).to_contain_text("may be out of date")
    choose_files(page, page, sample_images.COLLINS)
    expect(page.locator(".result").first).to_contain_text("Not looked at yet")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(headings).to_have_text(["Barack Obama"])

    page.unroute("**/api/identify")
    expect(headings).to_have_text(["Eileen Collins", "Barack Obama"])
    expect(page.get_by_role("alert")).to_have_count(0)


def test_multiple_uploads_show_progress_and_can_be_stopped(page):
    blocker = RequestBlocker(page, "/api/identify", skip_count=1)
    choose_files(page, page, *make_distinct_uploads(sample_images.COLLINS, 4))
    blocker.wait_for_request()
    expect(page.locator(".progress")).to_contain_text("Looking at 2 of 4")
    click_button(page, "Stop")
    blocker.release_request()
    expect(page.get_by_text("Not looked at yet")).to_have_count(2)
    assert blocker.request_count == 2
    click_button(page.locator(".result").last, "Look now")
    expect(page.locator(".face-row h2")).to_have_text(["Eileen Collins"] * 3)


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(6, 1), (3, 2)])
def test_boxes_align_with_exif_rotated_webp(page, engine, tmp_path, orientation, quarter_turns):
    upright = sample_images.read_pixels(sample_images.BIDEN_AND_OBAMA)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(upright, quarter_turns)).save(tmp_path / "turned.webp", exif=exif, quality=95)
    choose_files(page, page, tmp_path / "turned.webp")

    box = page.locator(".face-box.identified").bounding_box()
    image_box = page.locator(".face-overlay img").bounding_box()
    corner = [(box["x"] - image_box["x"]) / image_box["width"], (box["y"] - image_box["y"]) / image_box["height"]]
    assert corner == pytest.approx(np.divide(engine.analyze(upright)[1].box[:2], upright.shape[1::-1]), abs=0.02)
    thumbnail = np.array(Image.fromarray(upright).resize((16, 16)))[..., 1]
    assert np.corrcoef(read_luminance(page.locator(".face-overlay img")).flat, thumbnail.flat)[0, 1] > 0.7


def crop_head(engine, path):
    x0, y0, x1, y1 = engine.main_face(path).box
    center_x = (x0 + x1) / 2
    center_y = (y0 + y1) / 2
    radius = 0.75 * (y1 - y0)
    square = (center_x - radius, center_y - radius, center_x + radius, center_y + radius)
    return np.array(Image.open(path).convert("RGB").crop(square).resize((130, 130)))


def measure_overlap(first, second):
    """Return the shorter side of the intersection of the boxes `first` and `second`; negative if they are disjoint."""
    width = min(first["x"] + first["width"], second["x"] + second["width"]) - max(first["x"], second["x"])
    height = min(first["y"] + first["height"], second["y"] + second["height"]) - max(first["y"], second["y"])
    return min(width, height)


def test_labels_do_not_overlap_boxes_on_phone(page, engine):
    heads = [crop_head(engine, path) for path in (sample_images.OBAMA, sample_images.COLLINS, sample_images.HOPPER)] * 2
    page.set_viewport_size(PHONE_VIEWPORT)
    choose_files(page, page, make_upload(np.vstack([np.hstack(heads), np.hstack(heads[::-1])])))
    expect(page.locator(".face-row")).to_have_count(12)

    boxes = [box.bounding_box() for box in page.locator(".face-box").all()]
    labels = [label.bounding_box() for label in page.locator(".face-label").all()]
    assert len(labels) >= 6
    for first, second in [*itertools.product(boxes, labels), *itertools.combinations(labels, 2)]:
        assert measure_overlap(first, second) < 0.5
    assert_fits_viewport(page)

    page.locator(".face-box").nth(7).click()
    expect(page.locator(".face-row").nth(7)).to_be_focused()
    expect(page.locator(".face-row").nth(7)).to_be_in_viewport()


def test_enhancement_and_restoration_combine_without_changing_crop(page, masked_image):
    choose_files(page, page, make_upload(sample_images.darken_image(masked_image, gain=0.15, noise=0.5), "hard.png"))
    expect(page.locator(".quality-warning")).to_contain_text("dark")
    expect(page.locator(".quality-warning")).to_contain_text("mouth covered")
    original = read_luminance(page.locator(".face-overlay img"))
    click_button(page, "Brightened")
    brightened = read_luminance(page.get_by_alt_text("Brightened: hard.png"))
    crop = read_luminance(page.locator(".face-row canvas"))
    click_button(page, "Restored")
    restored = read_luminance(page.get_by_alt_text("Brightened and Restored: hard.png"))
    assert restored.mean() > 2 * original.mean()
    assert np.abs(restored - brightened).max() > 20
    expect(page.locator(".result")).to_contain_text("is a guess")
    assert (read_luminance(page.locator(".face-row canvas")) == crop).all()

    for button_name in ("Brightened", "Restored"):
        click_button(page, button_name)
        expect(page.get_by_role("button", name=button_name)).to_have_attribute("aria-pressed", "false")
    assert (read_luminance(page.locator(".face-overlay img")) == original).all()
    expect(page.locator(".result")).not_to_contain_text("is a guess")


def test_failed_restoration_is_not_shown_as_restored(page, engine, masked_image, monkeypatch):
    unrestored_result = replace(mien.restore(engine, sample_images.COLLINS), pixels=masked_image, still_covered=1)
    monkeypatch.setattr(mien, "restore", lambda *_: unrestored_result)
    choose_files(page, page, make_upload(masked_image))
    click_button(page, "Restored")
    expect(page.locator("#notification")).to_contain_text("Nothing was restored")
    expect(page.get_by_role("button", name="Restored")).to_have_attribute("aria-pressed", "false")
    expect(page.locator(".result")).not_to_contain_text("is a guess")


def test_night_image_has_dark_warning(page, shared):
    choose_files(page, page, shared / "data/night/252.png")
    expect(page.locator(".quality-warning").first).to_contain_text("dark")
