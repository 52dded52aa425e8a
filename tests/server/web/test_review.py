"""Reviewing the library's groups and questions."""

import pytest
from playwright.sync_api import expect

from tests.server.web.helpers import (
    HTML_INJECTION,
    PHONE_VIEWPORT,
    click_button,
    open_person,
    open_tab,
    patch_json,
    press_keys,
    submit_name,
)


@pytest.fixture
def headings(library, page):
    """Open the groups, including the small ones, and return their headings."""
    page.goto("/#review?small=1")
    headings = page.locator(".group h2")
    expect(headings).to_have_text(["3 faces", "1 face"])
    return headings


def test_groups_can_be_reviewed_by_keyboard(library, page, headings):
    press_keys(page, "ArrowDown", "ArrowRight", "Space", "s")
    expect(headings).to_have_text(["2 faces", "1 face", "1 face"])
    press_keys(page, "Control+z")
    expect(headings).to_have_text(["3 faces", "1 face"])

    page.locator(".group").first.focus()
    press_keys(page, "Space", "ArrowDown", "Space", "m")
    expect(headings).to_have_text(["4 faces"])
    press_keys(page, "Control+z")
    expect(headings).to_have_text(["3 faces", "1 face"])

    page.locator(".group").first.focus()
    press_keys(page, "n")
    submit_name(page, HTML_INJECTION)
    expect(headings).to_have_text(["1 face"])
    press_keys(page, "i")  # the focus moved to the next group
    expect(page.get_by_text("No group is waiting")).to_be_visible()
    assert library.people()[HTML_INJECTION] == 3
    assert [group.size for group in library.groups(ignored=True)] == [1]

    open_person(page, HTML_INJECTION)
    open_tab(page, "Check faces")
    click_button(page, "Face 1")
    page.get_by_role("button", name="Face 3").click(modifiers=["Shift"])
    expect(page.get_by_role("toolbar")).to_contain_text("3 faces")
    page.get_by_role("toolbar").get_by_role("button", name="Not this person").click()
    expect(page.locator("#notification")).to_contain_text(f"not {HTML_INJECTION}")
    assert not library.people().get(HTML_INJECTION)


def test_double_click_ignores_one_group_which_can_be_restored(library, page, headings):
    page.get_by_role("button", name="Ignore").first.click()
    expect(headings).to_have_text(["1 face"])
    page.mouse.down(click_count=2)  # the second click, on the card that moved under the pointer
    page.mouse.up(click_count=2)
    press_keys(page, "Escape")
    expect(page.get_by_role("button", name="Undo")).to_be_visible()

    open_tab(page, "Ignored")
    expect(headings).to_have_text(["3 faces"])
    page.get_by_role("button", name="Restore").click()
    expect(page.get_by_text("Nothing is ignored")).to_be_visible()
    assert [group.size for group in library.groups()] == [3, 1]


def test_notification_does_not_cover_focused_control_on_phone(page, headings):
    page.set_viewport_size(PHONE_VIEWPORT | {"height": 400})
    page.get_by_role("button", name="Ignore").last.click()
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    button = page.get_by_role("button", name="Not a face").first
    for alignment in ("end", "start"):
        button.evaluate("(button, block) => { button.blur(); button.scrollIntoView({ block }) }", alignment)
        button.focus()
        page.wait_for_function("""() => {
            const { x, y, width, height } = document.activeElement.getBoundingClientRect();
            return document.activeElement.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }""")


def test_suggestion_shows_known_person_and_can_be_declined(library, page):
    """Patch in the suggestion, because the model determines which groups get one."""
    patch_json(page, "/groups?*", lambda groups: [group | {"suggestion": "Eileen Collins"} for group in groups])
    group_id = library.groups()[0].id
    page.goto(f"/#review?group={group_id}")
    expect(page.locator(".suggestion-row img")).to_have_count(1)
    page.get_by_role("button", name="Open the photograph").first.click()
    expect(page.locator(".viewer .face-box")).to_have_count(1)
    page.go_back()
    with page.expect_response("**/api/library/reject") as response:
        page.locator(".suggestion-row").get_by_role("button", name="No").click()
    assert response.value.ok
    assert response.value.request.post_data_json == {"groups": [group_id], "name": "Eileen Collins"}


@pytest.mark.parametrize(("key", "expected_file_count"), [("y", 4), ("n", 1)])
def test_question_opens_photograph_and_is_answered_with_shortcut_key(library, client, page, key, expected_file_count):
    """Mock the question, because the model determines which faces are uncertain."""
    questions = [client.get("/api/library/groups").json()[0] | {"suggestion": "Eileen Collins"}]
    page.route("**/questions?*", lambda route: route.fulfill(json=questions))
    page.goto("/#review?tab=questions")
    expect(page.get_by_role("heading", name="Is this Eileen Collins?")).to_be_visible()
    expect(page.locator(".question img")).to_have_count(4)
    page.get_by_role("button", name="Open the photograph").first.click()
    expect(page.locator(".viewer .face-box")).to_have_count(1)
    press_keys(page, "Escape")
    expect(page.locator(".viewer")).to_have_count(0)
    questions.clear()
    press_keys(page, key)
    expect(page.locator("#notification")).to_contain_text("Eileen Collins")
    expect(page.get_by_text("Mien has no questions")).to_be_visible()
    assert library.people()["Eileen Collins"] == expected_file_count
