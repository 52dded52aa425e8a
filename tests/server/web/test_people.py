import io
import zipfile

import pytest
from playwright.sync_api import expect

import mien
from mien.storage.errors import IncompleteErasureError
from tests import sample_images
from tests.server.web.helpers import (
    HTML_INJECTION,
    INITIAL_FACE_COUNTS,
    PHONE_VIEWPORT,
    RequestBlocker,
    choose_files,
    click_button,
    click_menu_item,
    make_distinct_uploads,
    open_person,
    open_tab,
    open_view,
    patch_json,
    press_keys,
    submit_name,
)


def add_person(page, name, *files):
    open_view(page, "People")
    click_button(page, "Add a person")
    choose_files(page, page.get_by_role("dialog"), *files)
    expect(page.get_by_role("dialog")).to_contain_text("chosen")
    submit_name(page, name)


def get_tile(page, name):
    return page.locator(".person", has_text=name)


def rename_person(page, new_name):
    click_menu_item(page, "Rename or merge…")
    submit_name(page, new_name)


def test_empty_gallery_explains_three_jobs(gallery, page):
    gallery.forget(*gallery.people())
    page.goto("/")
    expect(page.locator(".welcome h2")).to_have_text(["Name faces", "Sort your photographs", "Watch a door"])


def test_first_index_is_explained_instead_of_welcome(gallery, page):
    gallery.forget(*gallery.people())
    patch_json(page, "/api/library/status", lambda status: status | {"state": "indexing", "directories": ["/album"]})
    page.goto("/")
    expect(page.get_by_text("Mien is reading your photographs")).to_be_visible()
    expect(page.locator(".welcome")).to_be_hidden()
    open_view(page, "Photos")
    expect(page.get_by_text("Reading /album.")).to_be_visible()


def test_name_dialog_takes_input_before_people_load_and_offers_known_person(library, page):
    expect(page.locator(".unnamed")).to_have_count(1)
    blocker = RequestBlocker(page, "/api/people")
    click_button(page, "Add a name")
    page.keyboard.type("Eil")
    blocker.wait_for_request()
    blocker.release_request()
    expect(page.get_by_label("Name", exact=True)).to_have_value("Eil")
    suggestions = page.get_by_role("group", name="Known people").get_by_role("button")
    expect(suggestions).to_have_text(["Eileen Collins"])
    suggestions.click()
    expect(get_tile(page, "Eileen Collins")).to_contain_text("4 photos")


def test_portraits_load_after_server_was_unreachable(page):
    page.route("**/api/people/portrait?*", lambda route: route.abort("connectionrefused"))
    open_view(page, "People")
    expect(page.locator(".person .load-failed")).to_have_count(2)
    page.route("**/api/revision", lambda route: route.abort("connectionrefused"))
    page.evaluate("dispatchEvent(new Event('online'))")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.unroute_all()
    expect(page.locator(".person img")).to_have_count(2)


def test_wall_shows_named_people_then_groups_and_folds_small_ones(library, page):
    expect(page.locator(".person h2")).to_have_text(["Barack Obama", "Eileen Collins"])
    expect(page.locator(".unnamed .hint")).to_have_text(["3 faces"])
    expect(page.locator(".wall img")).to_have_count(3)
    click_button(page, "Show 1 group of one or two faces")
    expect(page.locator(".unnamed .hint")).to_have_text(["3 faces", "1 face"])
    click_button(page.locator(".unnamed").first, "Add a name")
    submit_name(page, HTML_INJECTION)
    expect(get_tile(page, HTML_INJECTION)).to_contain_text("3 photos")


def test_wall_follows_changes_made_elsewhere(library, page):
    expect(page.locator(".unnamed")).to_have_count(1)
    library.gallery.rename("Eileen Collins", "Eileen")
    expect(page.locator(".person h2")).to_have_text(["Barack Obama", "Eileen"])
    library.ignore(groups=[library.groups()[0].id])
    expect(page.locator(".unnamed")).to_have_count(0)


def test_person_page_shows_photos_and_exports_originals(library, page):
    open_person(page, "Barack Obama")
    expect(page.locator(".tile")).to_have_count(3)
    with page.expect_download() as download:
        click_button(page, "Download ZIP")
    assert download.value.suggested_filename == "Barack Obama.zip"
    assert page.title() == "Barack Obama · Mien"
    with zipfile.ZipFile(io.BytesIO(download.value.path().read_bytes())) as archive:
        exported_contents = {archive.read(name) for name in archive.namelist()}
    assert exported_contents == {photo.path.read_bytes() for photo in library.find("Barack Obama")}

    open_tab(page, "Enrolled")
    page.reload()
    expect(page.get_by_role("button", name="Picture 1 of Barack Obama")).to_be_visible()
    page.go_back()
    expect(page.locator(".tile")).to_have_count(3)


def test_rename_merge_and_removal_are_undone_in_order_from_another_view(page, gallery):
    heading = page.get_by_role("heading", level=1)
    add_person(page, "Grace", sample_images.HOPPER)
    open_person(page, "Grace")
    rename_person(page, HTML_INJECTION)
    expect(heading).to_have_text(HTML_INJECTION)
    rename_person(page, "eileen collins")
    click_button(page, "Merge")
    expect(heading).to_have_text("Eileen Collins")
    click_button(page, "Picture 2 of Eileen Collins")
    click_button(page, "Remove this picture")
    expect(page.locator(".person-header")).to_contain_text("1 picture")

    open_view(page, "People")
    press_keys(page, "Control+z", "Control+z", "Control+z")
    expect(page.locator(".person h2")).to_have_text(["Barack Obama", "Eileen Collins", "Grace"])
    click_button(page, "History")
    click_button(page.get_by_role("listitem").first, "Undo")
    expect(page.locator(".person")).to_have_count(2)
    assert gallery.counts() == INITIAL_FACE_COUNTS


def test_renaming_to_person_without_images_warns_of_merge(page, gallery):
    gallery.add_person("Grace")
    open_person(page, "Eileen Collins")
    rename_person(page, "Grace")
    click_button(page.get_by_role("dialog", name="Are these one person?"), "Cancel")
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    assert gallery.counts() == INITIAL_FACE_COUNTS | {"Grace": 0}


def test_forget_shows_preview_and_offers_rename_and_removal(library, page):
    dialog = page.get_by_role("dialog")
    face_count = library.counts()["faces"]
    open_person(page, "Barack Obama")
    click_menu_item(page, "Forget…")
    expect(dialog).to_contain_text("3 faces in 3 photographs")
    click_button(dialog, "Rename…")
    submit_name(page, "Barack")
    expect(page.get_by_role("heading", level=1)).to_have_text("Barack")

    click_menu_item(page, "Forget…")
    click_button(dialog, "Remove the name")
    expect(page.locator(".person h2")).to_have_text(["Eileen Collins"])
    assert library.counts()["faces"] == face_count
    click_button(page, "Undo")

    open_person(page, "Barack")
    click_menu_item(page, "Forget…")
    click_button(dialog, "Forget")
    expect(page.locator(".person h2")).to_have_text(["Eileen Collins"])
    assert library.counts()["faces"] == face_count - 3


@pytest.mark.parametrize(("button_name", "expected_new_counts"), [("Cancel", {}), ("Stop", {"Grace": 2})])
def test_batch_enrollment_shows_progress_and_can_be_interrupted(page, gallery, button_name, expected_new_counts):
    blocker = RequestBlocker(page, "/api/enroll", skip_count=1)
    dialog = page.get_by_role("dialog")
    add_person(page, "Grace", *make_distinct_uploads(sample_images.HOPPER, 5))
    blocker.wait_for_request()
    expect(dialog).to_contain_text("Adding 2 of 5")
    expect(dialog.get_by_label("Name")).to_be_disabled()
    click_button(dialog, button_name)
    if expected_new_counts:
        blocker.release_request()
        expect(page.locator("#notification")).to_contain_text("Stopped after 2 of 5")
    else:
        blocker.release_request()
        expect(page.locator("[aria-busy]")).to_have_count(0)
    assert blocker.request_count == 2
    assert gallery.counts() == INITIAL_FACE_COUNTS | expected_new_counts


def test_adding_to_existing_name_requires_confirmation(page, gallery):
    add_person(page, "barack  OBAMA", sample_images.SPEECH)
    confirmation = page.get_by_role("dialog", name="Mien knows Barack Obama already")
    expect(confirmation.locator("img")).to_be_visible()
    click_button(confirmation, "Cancel")
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    assert gallery.counts() == INITIAL_FACE_COUNTS

    click_button(page, "Add")
    click_button(confirmation, "Same person")
    expect(get_tile(page, "Barack Obama")).to_contain_text("2 pictures")
    click_button(page, "Undo")
    expect(get_tile(page, "Barack Obama")).to_contain_text("1 picture")
    assert gallery.counts() == INITIAL_FACE_COUNTS


def test_enrolling_another_persons_face_requires_confirmation(page, gallery):
    add_person(page, "Grace", sample_images.OBAMA, sample_images.HOPPER)
    confirmation = page.get_by_role("dialog", name="This looks like Barack Obama")
    click_button(confirmation, "Cancel")
    expect(page.locator("#notification")).to_contain_text("Barack Obama.jpg was left out")
    assert gallery.counts() == INITIAL_FACE_COUNTS | {"Grace": 1}

    add_person(page, "His twin", sample_images.OBAMA)
    click_button(confirmation, "Save anyway")
    expect(get_tile(page, "His twin")).to_contain_text("1 picture")


def test_moving_only_face_leaves_no_empty_person(page, gallery):
    open_person(page, "Eileen Collins")
    click_button(page, "Picture 1 of Eileen Collins")
    submit_name(page, "Barack Obama")
    click_button(page, "Same person")
    expect(page.locator(".person h2")).to_have_text(["Barack Obama"])
    click_button(page, "Undo")
    expect(page.locator(".person h2")).to_have_text(["Barack Obama", "Eileen Collins"])
    assert gallery.counts() == INITIAL_FACE_COUNTS


def test_back_restores_scroll_position_of_wall(page, gallery):
    for index in range(30):
        gallery.add_person(f"Anon {index:02}")
    page.set_viewport_size(PHONE_VIEWPORT)
    open_view(page, "People")
    expect(page.locator(".person:visible")).to_have_count(32)
    get_tile(page, "Eileen Collins").focus()
    scroll_position = page.evaluate("scrollY")
    press_keys(page, "Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Eileen Collins")
    page.go_back()
    expect(page.locator(".person")).to_have_count(32)
    assert page.evaluate("scrollY") == scroll_position > 500


def test_search_ignores_diacritics_case_and_word_order(page, gallery):
    expected_names = {
        "garcia jose": "José García",
        "OSTERGAARD, lukasz": "Łukasz Østergaard",
        "obrien zoë": "Zoe O'Brien",
    }
    for name in expected_names.values():
        gallery.add_person(name)
    open_view(page, "People")
    for query, name in expected_names.items():
        page.get_by_role("searchbox").fill(query)
        expect(page.locator(".person h2")).to_have_text([name])


def test_long_notification_can_be_closed_on_phone(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    invalid_files = [{"name": f"{index}.jpg", "mimeType": "image/jpeg", "buffer": b"text"} for index in range(25)]
    add_person(page, "Grace", *make_distinct_uploads(sample_images.HOPPER, 1), *invalid_files)
    notification = page.locator("#notification")
    expect(notification).to_contain_text("Added 1 new picture of Grace.")
    assert notification.bounding_box()["height"] < PHONE_VIEWPORT["height"] / 2
    click_button(notification, "Close")
    expect(notification).to_be_empty()


def test_incomplete_erasure_is_reported(page, gallery, monkeypatch):
    def forget(*names, **options):
        mien.Gallery.forget(gallery, *names, **options)
        raise IncompleteErasureError("Erased, but the disk is too full to overwrite the traces.")

    monkeypatch.setattr(gallery, "forget", forget)
    open_person(page, "Barack Obama")
    click_menu_item(page, "Forget…")
    click_button(page.get_by_role("dialog"), "Forget")
    expect(page.locator("#notification")).to_contain_text("Erased, but the disk is too full")
    expect(page.locator(".person h2")).to_have_text(["Eileen Collins"])
