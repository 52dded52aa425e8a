"""Naming and rejecting faces in the Identify view."""

from playwright.sync_api import expect

import mien
from tests import sample_images
from tests.server.web.helpers import (
    HTML_INJECTION,
    INITIAL_FACE_COUNTS,
    RequestBlocker,
    choose_files,
    click_button,
    open_person,
    submit_name,
)


def identify_names(gallery, path):
    return [identification.name for identification in gallery.identify(path)]


def test_naming_by_keyboard_shows_crop_and_preserves_focus(page, gallery):
    choose_files(page, page, sample_images.BIDEN_AND_OBAMA)
    headings = page.locator(".face-row h2")
    dialog = page.get_by_role("dialog")
    row = page.locator(".face-row").first
    expect(headings).to_have_text(["Unknown", "Barack Obama"])
    expect(page.locator(".face-row.identified")).to_contain_text("would look this alike")

    page.get_by_role("button", name="Name this person").press("Enter")
    read_canvas = "canvas => canvas.toDataURL()"
    assert row.locator("canvas").evaluate(read_canvas) == dialog.locator("canvas").evaluate(read_canvas)
    page.keyboard.type("unknown\n")
    expect(dialog).to_contain_text("choose another name")
    page.keyboard.type(f"{HTML_INJECTION}\n")
    expect(headings).to_have_text([HTML_INJECTION, "Barack Obama"])
    expect(row.get_by_role("button", name="This is…")).to_be_focused()

    page.keyboard.press("Control+z")
    expect(headings).to_have_text(["Unknown", "Barack Obama"])
    assert gallery.counts() == INITIAL_FACE_COUNTS


def test_rejection_is_explained_listed_and_reversible(page, gallery):
    choose_files(page, page, sample_images.SPEECH)
    heading = page.locator(".face-row h2")
    face_row = page.locator(".face-row")

    def reject_face():
        click_button(face_row, "Not this person")
        expect(heading).to_have_text("Unknown")
        expect(face_row).to_contain_text("Looks like Barack Obama, but you said “Not this person”")
        expect(face_row.get_by_role("button", name="Name this person")).to_be_focused()
        assert identify_names(gallery, sample_images.SPEECH) == [None]

    for button_name in ("Undo", "Take that back"):
        reject_face()
        click_button(page, button_name)
        expect(heading).to_have_text("Barack Obama")

    reject_face()
    open_person(page, "Barack Obama")
    click_button(page, "Face 1 that is not Barack Obama")
    click_button(page.get_by_role("dialog"), "Take that back")
    expect(page.get_by_role("heading", name="Corrections")).to_be_hidden()
    assert identify_names(gallery, sample_images.SPEECH) == ["Barack Obama"]


def test_rejecting_enrolled_face_requires_confirmation(page, gallery):
    choose_files(page, page, sample_images.COLLINS)
    click_button(page, "Not this person")
    click_button(page.get_by_role("dialog", name="Remove this picture of Eileen Collins?"), "Cancel")
    assert gallery.counts() == INITIAL_FACE_COUNTS
    expect(page.locator("[aria-busy]")).to_have_count(0)
    click_button(page, "Not this person")
    click_button(page, "Remove")
    expect(page.locator(".face-row h2")).to_have_text("Unknown")
    assert gallery.counts()["Eileen Collins"] == 0
    click_button(page, "Undo")
    expect(page.locator(".face-row h2")).to_have_text("Eileen Collins")
    assert gallery.counts() == INITIAL_FACE_COUNTS
    assert gallery.rejections() == []


def test_correcting_name_leaves_no_empty_person(page, gallery):
    choose_files(page, page, sample_images.HOPPER)
    for button_name, name in [
        ("Name this person", "Grace Hoper"),
        ("This is…", "grace hopper"),
        ("This is…", "Grace Hopper"),
    ]:
        click_button(page, button_name)
        submit_name(page, name)
        expect(page.locator(".face-row h2")).to_have_text(name)
        assert gallery.counts() == INITIAL_FACE_COUNTS | {name: 1}


def test_person_can_be_renamed_from_identified_face(page, gallery):
    choose_files(page, page, sample_images.SPEECH)
    click_button(page, "This is…")
    page.get_by_label("rename Barack Obama").check()
    submit_name(page, "Barack H. Obama")
    expect(page.locator(".face-row h2")).to_have_text("Barack H. Obama")
    assert gallery.counts() == {"Barack H. Obama": 1, "Eileen Collins": 1}


def test_renaming_from_identified_face_to_taken_name_warns_of_merge(page, gallery):
    choose_files(page, page, sample_images.SPEECH)
    click_button(page, "This is…")
    page.get_by_label("rename Barack Obama").check()
    submit_name(page, "Eileen Collins")
    click_button(page.get_by_role("dialog", name="Are these one person?"), "Cancel")
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    assert gallery.counts() == INITIAL_FACE_COUNTS


def test_undoing_name_of_rejected_face_restores_rejection(page, gallery):
    rejection = gallery.reject("Barack Obama", sample_images.SPEECH)
    choose_files(page, page, sample_images.SPEECH)
    click_button(page, "Name this person")
    submit_name(page, "Barack Obama")
    click_button(page, "Same person")
    expect(page.locator(".face-row h2")).to_have_text("Barack Obama")
    click_button(page, "Undo")
    expect(page.locator(".face-row h2")).to_have_text("Unknown")
    assert [restored.id for restored in gallery.rejections()] == [rejection.id]


def test_invisible_name_is_refused(page, gallery):
    choose_files(page, page, sample_images.HOPPER)
    click_button(page, "Name this person")
    submit_name(page, "\N{ZERO WIDTH SPACE}")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    assert gallery.counts() == INITIAL_FACE_COUNTS


def test_relabeling_face_is_undone_in_one_step(page, gallery):
    choose_files(page, page, sample_images.SPEECH)
    click_button(page, "This is…")
    submit_name(page, "unknown")
    expect(page.get_by_role("alert")).to_contain_text("choose another name")
    assert gallery.rejections() == []

    previous_action_id = mien.Library(gallery).actions()[0].id
    submit_name(page, "His double")
    expect(page.locator(".face-row h2")).to_have_text("His double")
    assert [rejection.name for rejection in gallery.rejections()] == ["Barack Obama"]
    assert mien.Library(gallery).actions()[0].id == previous_action_id + 1
    click_button(page, "Undo")
    expect(page.locator(".face-row h2")).to_have_text("Barack Obama")
    assert gallery.counts() == INITIAL_FACE_COUNTS
    assert gallery.rejections() == []


def test_successful_save_is_not_reported_as_error(page, gallery):
    choose_files(page, page, sample_images.SPEECH)
    click_button(page, "This is…")
    gallery.forget("Barack Obama")
    submit_name(page, "The speaker")
    expect(page.locator(".face-row h2")).to_have_text("The speaker")
    expect(page.locator("#notification")).to_contain_text("Saved as The speaker.")
    expect(page.get_by_role("alert")).to_have_count(0)

    choose_files(page, page, sample_images.HOPPER)
    click_button(page, "Name this person")
    page.route("**/api/people", lambda route: route.abort())
    submit_name(page, "Grace")
    expect(page.locator("#error-banner")).to_contain_text("does not answer")
    expect(page.locator("#notification")).to_contain_text("Saved as Grace.")


def test_cancel_reverts_pending_enrollment(page, gallery):
    choose_files(page, page, sample_images.HOPPER)
    blocker = RequestBlocker(page, "/api/enroll")
    click_button(page, "Name this person")
    submit_name(page, "Grace")
    blocker.wait_for_request()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    blocker.release_request()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert gallery.counts() == INITIAL_FACE_COUNTS
