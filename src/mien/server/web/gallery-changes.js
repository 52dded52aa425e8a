// Requests that change the gallery. Each change is one request, and so one transaction on the server.

import { callApi } from "./api.js";
import { applyChange, sendChange } from "./changes.js";
import { showConfirmation } from "./dialogs.js";
import { ApiError, catchStatus } from "./errors.js";
import { createGalleryCrop, createPersonPortrait } from "./images.js";
import { createFaceComparison } from "./names.js";
import { getRoute, setParameters } from "./route.js";

/** @import { RequestOptions } from "./api.js" */
/** @import { Change, EnrolledFace, FaceForm, GalleryRecord, ImageFactory, NameChoice } from "./types.js" */

/**
 * Erase data for good. Status 507 means that this succeeded but left traces on disk; its message is reported.
 * @param {string} path
 * @param {RequestOptions} options
 * @param {string} successMessage
 * @returns {Promise<Change>}
 */
export async function eraseResource(path, options, successMessage) {
  const response = await callApi("DELETE", path, options).catch(catchStatus(507));
  return { message: response instanceof ApiError ? response.message : successMessage };
}

/**
 * @param {string} name
 * @param {number[]} doubtfulFaceIds Library faces to erase besides those that are named as `name`.
 */
export function forgetPerson(name, doubtfulFaceIds) {
  return eraseResource("/api/people", { query: { name }, json: { faces: doubtfulFaceIds } }, `${name} is forgotten.`);
}

/** @param {string} name */
export function removePerson(name) {
  return applyChange(`Removed the name ${name}.`, "POST", "/api/people/remove", { json: { name } });
}

/** @param {GalleryRecord} face */
export function removeFace({ id }) {
  return applyChange("Removed the picture.", "POST", "/api/faces/remove", { json: { ids: [id] } });
}

/** @param {GalleryRecord} rejection */
export function deleteRejection({ id, name }) {
  const message = `Faces like this one can be named ${name} again.`;
  return applyChange(message, "POST", "/api/faces/remove", { json: { ids: [id] } });
}

/**
 * If the URL shows the person `name`, make it show `newName`.
 * @param {string} name
 * @param {string} newName
 */
function redirectPersonRoute(name, newName) {
  const { viewName, parameters } = getRoute();
  if (viewName === "person" && parameters.get("name") === name) setParameters({ name: newName }, { replace: true });
}

/**
 * Rename the person `name`. If the server refuses because `target` is another person, ask whether to merge the two.
 * @param {string} name
 * @param {NameChoice} target
 * @returns {Promise<Change | undefined>} Undefined if the user declines.
 */
export async function renamePerson(name, target) {
  if (target.typedName === name) return { message: "Nothing was changed." };

  /**
   * @param {string} newName
   * @param {boolean} merge
   */
  async function sendRename(newName, merge) {
    const options = { query: { name }, json: { new_name: newName, merge } };
    const change = await applyChange(`${name} is now ${newName}.`, "PATCH", "/api/people", options);
    redirectPersonRoute(name, newName);
    return change;
  }

  const result = await sendRename(target.typedName, false).catch(catchStatus(422));
  if (!(result instanceof ApiError)) return result;
  if (!result.isNameTaken) throw result;
  const text = `${target.name} is another person. A merge makes the two one, with the pictures and visits of both.`;
  const body = createFaceComparison(
    [createPersonPortrait(name), name],
    [createPersonPortrait(target.name), target.name],
    text,
  );
  const isConfirmed = await showConfirmation({ title: "Are these one person?", body, confirmLabel: "Merge" });
  return isConfirmed ? sendRename(target.name, true) : undefined;
}

/**
 * Move an enrolled face to `target`. The server removes its previous person if nothing else refers to them.
 * @param {GalleryRecord} face
 * @param {NameChoice} target
 */
export function moveFace({ id, name }, target) {
  if (target.name === name) return renamePerson(name, target);
  const json = { name: target.name, remove_empty: true };
  return applyChange(`Saved as ${target.name}.`, "PATCH", `/api/faces/${id}`, { json });
}

/**
 * Enroll the face in `form` as `name`. If the server doubts that it is that person's, ask the user first.
 * @param {string} name
 * @param {FaceForm & { instead_of?: string }} form `instead_of` is a wrong name, which the server also corrects.
 * @param {{ createCrop: ImageFactory, signal: AbortSignal }} options
 * @returns {Promise<{ body: EnrolledFace, actionIds: number[] } | undefined>} Undefined if the user declines.
 */
export async function enrollFace(name, form, { createCrop, signal }) {
  const sendEnrollment = (/** @type {boolean} */ force) =>
    sendChange("POST", "/api/enroll", { form: { ...form, name, force } });
  const response = await sendEnrollment(false).catch(catchStatus(409));
  if (!(response instanceof ApiError)) return response;
  if (signal.aborted) return undefined;
  const { id, name: knownName } = response.conflictingFace;
  const text = `A face under the wrong name makes Mien mix people up. Save ${form.image.name} as ${name} all the same?`;
  const isConfirmed = await showConfirmation({
    title: knownName === name ? `This does not look like ${name}` : `This looks like ${knownName}`,
    body: createFaceComparison([await createCrop(), "This face"], [createGalleryCrop(id), knownName], text),
    confirmLabel: "Save anyway",
    isDestructive: true,
  });
  return isConfirmed ? sendEnrollment(true) : undefined;
}

/**
 * Record that the face in `form` is not `name`.
 * @param {string} name
 * @param {FaceForm} form
 * @param {boolean} force Remove the face if it is enrolled as `name`. Otherwise the server answers 409.
 */
export function rejectFace(name, form, force) {
  return applyChange(`Noted: this is not ${name}.`, "POST", "/api/reject", { form: { ...form, name, force } });
}
