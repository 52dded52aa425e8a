// The viewer's side panel: the faces of a file with the buttons that correct them, and the file's paths.

import { createChangeButton } from "./changes.js";
import { createButton, createElement, createHint, createKeyedList, createRow, setChildren, setHidden } from "./dom.js";
import { createFacePortrait } from "./images.js";
import { ignoreSelection, rejectSelection, showSelectionNameDialog } from "./library-changes.js";
import { formatTimestamp } from "./photos.js";
import { buildFragment, setParameters } from "./route.js";

/** @import { LibraryFace, Photo } from "./types.js" */

/**
 * @param {LibraryFace} initialFace
 * @param {(row: HTMLElement, getFace: () => LibraryFace) => void} bindHighlight
 */
function createFaceRow(initialFace, bindHighlight) {
  const { id, moment } = initialFace;
  let face = initialFace;
  const selection = { faces: [id] };
  const description = createElement("div");
  const seekButton =
    moment !== null &&
    createButton(`At ${formatTimestamp(moment)}`, () => setParameters({ moment }, { replace: true }));
  const nameButton = createChangeButton("", () => showSelectionNameDialog(selection, id, face.name ?? ""));
  const rejectButton = createChangeButton("Not this person", () => rejectSelection(selection, face.name ?? ""));
  const discardButton = createChangeButton("Not a face", () => ignoreSelection(selection, true));
  const searchFragment = buildFragment("photos", { like: id });
  const searchLink = createElement("a", { className: "button", href: searchFragment }, "Find this face");
  const actions = [seekButton, nameButton, rejectButton, discardButton, searchLink];
  const details = createElement("div", {}, description, createElement("div", { className: "row links" }, actions));
  const node = createElement("div", { className: "face-row", tabIndex: -1 }, createFacePortrait(id), details);
  bindHighlight(node, () => face);

  /** @param {LibraryFace} updatedFace */
  function update(updatedFace) {
    face = updatedFace;
    const { name } = face;
    const title = name ? createElement("a", { href: buildFragment("person", { name }) }, name) : "Unknown";
    const labelSource = face.is_confirmed ? "Named by you." : "Recognised by Mien.";
    setChildren(description, createElement("h3", {}, title), name && createHint(labelSource));
    nameButton.textContent = name ? "This is…" : "Name this person";
    setHidden(rejectButton, !name, nameButton);
    setHidden(discardButton, Boolean(name), nameButton);
  }

  return { node, update };
}

/**
 * @param {HTMLElement} markButton Shown below the faces of an image.
 * @param {Parameters<typeof createFaceRow>[1]} bindHighlight Ties a row to the box of its face.
 */
export function createPhotoPanel(markButton, bindHighlight) {
  const faceList = createElement("div");
  const details = createElement("div", { className: "file-details" });
  const node = createElement("aside", { hidden: true }, faceList, createRow(markButton), details);
  const renderRows = createKeyedList(
    faceList,
    (/** @type {LibraryFace} */ face) => createFaceRow(face, bindHighlight),
    (face) => face.id,
  );

  /**
   * Render the faces of `photo` by time and then from left to right. Return their rows by face id.
   * @param {Photo} photo
   */
  function render(photo) {
    const dateNote = photo.is_date_guessed && "The file has no capture date, so its modification time is shown.";
    setChildren(
      details,
      [dateNote, photo.path, ...photo.companions].map((line) => line && createHint(line)),
    );
    markButton.hidden = photo.is_video;
    const faces = photo.faces.toSorted(
      (first, second) => (first.moment ?? 0) - (second.moment ?? 0) || first.box[0] - second.box[0],
    );
    return new Map(renderRows(faces).map((row, index) => [faces[index].id, row.node]));
  }

  return { node, render };
}
