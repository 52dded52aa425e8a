// Dialogs that rename, remove or forget a person, and that edit their enrolled faces and rejections.

import { callApi } from "./api.js";
import { showDialog } from "./dialogs.js";
import { createElement, createHint } from "./dom.js";
import { formatCount } from "./formatting.js";
import { deleteRejection, forgetPerson, moveFace, removeFace, removePerson, renamePerson } from "./gallery-changes.js";
import { createFacePortrait, createGalleryCrop, createPersonPortrait } from "./images.js";
import { showNameDialog } from "./names.js";

/** @import { ForgetPreview, GalleryRecord } from "./types.js" */

/** @param {GalleryRecord} face */
export function showFaceDialog(face) {
  const options = {
    title: "Whose face is this?",
    createCrop: () => createGalleryCrop(face.id),
    currentName: face.name,
    alternatives: [{ label: "Remove this picture", action: () => removeFace(face) }],
  };
  return showNameDialog(options, (target) => moveFace(face, target));
}

/** @param {GalleryRecord} rejection */
export function showRejectionDialog(rejection) {
  const body = [
    createElement("div", { className: "row face-crops" }, createGalleryCrop(rejection.id, "rejections")),
    createHint("You marked this face “Not this person”, so it and very similar faces do not get this name."),
  ];
  return showDialog({ title: `Not ${rejection.name}`, body, confirmLabel: "Take that back" }, () =>
    deleteRejection(rejection),
  );
}

/** @param {string} name */
export function showRenameDialog(name) {
  const options = {
    title: `Rename ${name}`,
    createCrop: () => createPersonPortrait(name),
    currentName: name,
    body: [createHint("To make two people one, give the other person's name.")],
    isRename: () => true,
  };
  return showNameDialog(options, (target) => renamePerson(name, target));
}

/** @param {ForgetPreview} preview */
function createErasureList({ enrolled_faces, faces, photos, visits }) {
  const items = [
    `The name and ${formatCount(enrolled_faces, "enrolled picture")}`,
    faces > 0 && `${formatCount(faces, "face")} in ${formatCount(photos, "photograph")}. The files stay`,
    visits > 0 && formatCount(visits, "visit"),
    "The undo history",
  ];
  const listItems = items.map((item) => item && createElement("li", {}, item));
  return createElement("ul", {}, listItems);
}

/**
 * Show what forgetting the person `name` would erase, and offer to rename or remove them instead.
 * @param {string} name
 */
export async function showForgetDialog(name) {
  /** @type {ForgetPreview} */
  const preview = await callApi("GET", "/api/people/forget-preview", { query: { name } });
  const { doubtful } = preview;
  const checkboxes = doubtful.map((_, index) =>
    createElement("input", { type: "checkbox", ariaLabel: `Also erase face ${index + 1}` }),
  );
  const labels = doubtful.map(({ id }, index) => createElement("label", {}, createFacePortrait(id), checkboxes[index]));
  const body = [
    createElement("p", {}, "This erases for good:"),
    createErasureList(preview),
    doubtful.length > 0 && createHint("These faces may be someone else's. Tick those that should be erased too."),
    doubtful.length > 0 && createElement("div", { className: "row face-crops doubtful" }, labels),
    createHint("If only the name is wrong, rename or remove it instead. Both can be undone."),
  ];
  const alternatives = [
    { label: "Rename…", action: () => showRenameDialog(name) },
    { label: "Remove the name", action: () => removePerson(name) },
  ];
  const options = { title: `Forget ${name}?`, body, alternatives, confirmLabel: "Forget", isDestructive: true };
  return showDialog(options, () => {
    const faceIds = doubtful.filter((_, index) => checkboxes[index].checked).map(({ id }) => id);
    return forgetPerson(name, faceIds);
  });
}
