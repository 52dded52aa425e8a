import numpy as np
import pytest
from playwright.sync_api import expect

from tests import sample_images
from tests.server.web.helpers import (
    PHONE_VIEWPORT,
    RequestBlocker,
    assert_fits_viewport,
    choose_files,
    click_button,
    drop_paths,
    make_upload,
    open_view,
)

MATCH_TEXT = "The same person"
NON_MATCH_TEXT = "Not shown to be the same person"


@pytest.fixture
def inputs(page):
    open_view(page, "Compare")
    return [page.get_by_role("group", name=name) for name in ("First picture", "Second picture")]


def test_compare_selects_best_match_and_allows_another_face(page, inputs):
    page.set_viewport_size(PHONE_VIEWPORT)
    result_heading = page.locator("#comparison-result h2")
    probe_input, reference_input = inputs
    choose_files(page, probe_input, sample_images.OBAMA)
    choose_files(page, reference_input, sample_images.BIDEN_AND_OBAMA)
    expect(result_heading).to_have_text(MATCH_TEXT)
    expect(reference_input.get_by_role("button", pressed=True)).to_have_accessible_name("Face 2")

    reference_input.get_by_role("button", name="Face 1").press("Enter")
    expect(result_heading).to_have_text(NON_MATCH_TEXT)
    expect(reference_input.get_by_role("button", name="Face 1", pressed=True)).to_be_focused()
    click_button(reference_input, "Take the best match")
    expect(result_heading).to_have_text(MATCH_TEXT)

    choose_files(page, probe_input, sample_images.HOPPER)
    expect(result_heading).to_have_text(NON_MATCH_TEXT)
    assert_fits_viewport(page)


def test_dropped_image_replaces_input_and_clears_result(page, inputs):
    result_heading = page.locator("#comparison-result h2")
    probe_input, reference_input = inputs
    choose_files(page, probe_input, sample_images.OBAMA)
    choose_files(page, reference_input, sample_images.SPEECH)
    expect(result_heading).to_have_text(MATCH_TEXT)

    blocker = RequestBlocker(page, "/api/templates?*")
    drop_paths(page, reference_input.get_by_role("img"), sample_images.HOPPER)
    blocker.wait_for_request()
    expect(result_heading).to_have_count(0)
    blocker.release_request()
    expect(result_heading).to_have_text(NON_MATCH_TEXT)

    choose_files(page, reference_input, make_upload(np.zeros((90, 90, 3), np.uint8), "blank.png"))
    expect(reference_input.get_by_role("alert")).to_contain_text("blank.png shows no face")
    expect(result_heading).to_have_count(0)


def test_comparison_resumes_when_network_returns(page, inputs):
    choose_files(page, inputs[0], sample_images.OBAMA)
    expect(page.locator("#comparison-result")).to_contain_text("Now add the other picture")
    page.context.set_offline(True)
    choose_files(page, inputs[1], sample_images.SPEECH)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(page.locator("#comparison-result h2")).to_have_text(MATCH_TEXT)
