import pytest
from playwright.sync_api import expect

from tests import sample_images
from tests.server.process import API_KEY
from tests.server.web.helpers import (
    HTML_INJECTION,
    PHONE_VIEWPORT,
    assert_fits_viewport,
    click_button,
    open_tab,
    open_view,
    submit_name,
)


def submit_key(page, text):
    page.get_by_label("Key or link").fill(text)
    click_button(page, "Unlock")


def test_rejected_key_locks_page_until_valid_link_is_pasted(page, client):
    page.evaluate("localStorage.setItem('mien-key', 'an-old-key')")
    open_view(page, "People")
    expect(page.get_by_role("dialog")).to_contain_text("The key that this browser had was refused")
    click_button(page, "Cancel")
    expect(page.get_by_role("alert")).to_contain_text("locked")

    click_button(page, "Enter the key")
    submit_key(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("That key was refused")
    submit_key(page, f" Open {client.base_url}/#key={API_KEY} ")
    expect(page.locator(".person h2")).to_have_text(["Barack Obama", "Eileen Collins"])
    expect(page.get_by_role("alert")).to_have_count(0)


def test_stale_link_does_not_overwrite_valid_key(page):
    assert API_KEY not in page.url
    page.goto("/#key=an-old-key")
    expect(page.locator("#notification")).to_contain_text("The key in this link was refused")
    assert "key" not in page.url
    page.reload()
    open_view(page, "People")
    expect(page.locator(".person h2")).to_have_text(["Barack Obama", "Eileen Collins"])


def test_api_reference_prompts_for_key_and_sends_request(page):
    page.evaluate("localStorage.clear()")
    page.goto("/docs#key=an-old-key")
    route = page.locator("details", has_text="POST /api/identify")
    route.locator("summary").click()
    route.get_by_label("image").set_input_files(sample_images.SPEECH)
    click_button(route, "Send")
    expect(page.get_by_role("dialog")).to_contain_text("The key in this link was refused")
    submit_key(page, API_KEY)
    expect(route.locator("pre")).to_contain_text('"name": "Barack Obama"')


@pytest.mark.parametrize("is_dialog_cancelled", [False, True])
def test_new_link_unlocks_page_without_reload(page, is_dialog_cancelled):
    page.evaluate("localStorage.setItem('mien-key', 'an-old-key')")
    expect(page.get_by_role("dialog")).to_be_visible()
    if is_dialog_cancelled:
        click_button(page, "Cancel")
        expect(page.get_by_role("alert")).to_contain_text("locked")
    page.goto(f"/#key={API_KEY}")
    open_view(page, "People")
    expect(page.locator(".person")).to_have_count(2)
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_api_reference_fits_phone_and_prefills_valid_json(page, gallery):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto("/docs")
    route = page.locator("details", has_text="PATCH /api/people")
    route.wait_for()
    page.locator("details").evaluate_all("sections => sections.forEach(section => section.open = true)")
    assert_fits_viewport(page)
    body_input = route.get_by_label("Body")
    route.get_by_label("name (query").fill("Barack Obama")
    body_input.fill(body_input.input_value().replace('""', '"Barack"'))
    click_button(route, "Send")
    expect(route).to_contain_text("Status 204")
    assert gallery.people() == ["Barack", "Eileen Collins"]


def test_key_can_be_created_audited_and_revoked(page, client):
    open_view(page, "Access")
    click_button(page, "Create a key")
    page.get_by_label("read").check()
    submit_name(page, HTML_INJECTION)
    headers = {"x-api-key": page.get_by_label("Key", exact=True).input_value()}
    assert client.get("/api/people", headers=headers).status_code == 200
    click_button(page.get_by_role("dialog"), "Close")
    expect(page.get_by_role("table", name="Keys")).to_contain_text(HTML_INJECTION)

    click_button(page, "Revoke")
    click_button(page.get_by_role("dialog"), "Revoke")
    expect(page.get_by_role("table", name="Keys")).to_be_hidden()
    assert client.get("/api/people", headers=headers).status_code == 401
    open_tab(page, "Audit log")
    expect(page.locator("tbody tr").first).to_contain_text("Revoke key")
    expect(page.locator("tbody code").first).to_have_text(f"DELETE /api/keys: {HTML_INJECTION}")
