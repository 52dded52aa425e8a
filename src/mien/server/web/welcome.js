// What to do first, for each of Mien's three jobs.

import { createChangeButton } from "./changes.js";
import { createElement, createHint, createIcon } from "./dom.js";
import { showEnrollmentDialog } from "./enrollment.js";

/**
 * @param {string} iconName
 * @param {string} title
 * @param {string} text
 * @param {HTMLElement} action
 */
function createJobCard(iconName, title, text, action) {
  const children = [createIcon(iconName), createElement("h2", {}, title), createHint(text), action];
  return createElement("article", { className: "card", ariaLabel: title }, children);
}

export function createLibraryCard() {
  const text = "Start Mien with a folder. It groups the faces, and you name each group once. The files stay unchanged.";
  return createJobCard("photos", "Sort your photographs", text, createElement("pre", {}, "mien serve ~/Pictures"));
}

export function createCameraSetupCard() {
  const text = "List your cameras in a file. Mien shows who is at the door, and keeps a timeline of visits.";
  return createJobCard("cameras", "Watch a door", text, createElement("pre", {}, "mien serve --cameras cameras.toml"));
}

export function createWelcomeCards() {
  const text = "Add a person from one clear picture. Identify then finds them in any picture that you drop on it.";
  const addButton = createChangeButton("Add a person", () => showEnrollmentDialog(), { className: "primary" });
  return [createJobCard("identify", "Name faces", text, addButton), createLibraryCard(), createCameraSetupCard()];
}
