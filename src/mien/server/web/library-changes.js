// Requests that label library faces and groups.

import { applyChange } from "./changes.js";
import { formatCount } from "./formatting.js";
import { createFacePortrait } from "./images.js";
import { showNameDialog } from "./names.js";

/** @import { LibrarySelection } from "./types.js" */

/**
 * Return a phrase such as "2 groups and 1 face".
 * @param {LibrarySelection} selection
 */
export function describeSelection({ faces = [], groups = [] }) {
  const parts = [];
  if (groups.length > 0) parts.push(formatCount(groups.length, "group"));
  if (faces.length > 0) parts.push(formatCount(faces.length, "face"));
  return parts.join(" and ");
}

/**
 * @param {"name" | "reject" | "merge" | "split" | "ignore" | "restore"} operation
 * @param {object} json
 * @param {string} message
 */
function applyOperation(operation, json, message) {
  return applyChange(message, "POST", `/api/library/${operation}`, { json });
}

/**
 * @param {LibrarySelection} selection
 * @param {string} name
 */
export function nameSelection(selection, name) {
  return applyOperation("name", { ...selection, name }, `Saved ${describeSelection(selection)} as ${name}.`);
}

/**
 * @param {LibrarySelection} selection
 * @param {string} name
 */
export function rejectSelection(selection, name) {
  return applyOperation("reject", { ...selection, name }, `Noted: not ${name}.`);
}

/** @param {LibrarySelection} selection */
export function mergeSelection(selection) {
  return applyOperation("merge", selection, `Merged ${describeSelection(selection)}.`);
}

/** @param {LibrarySelection} selection Only its faces are used. */
export function splitSelection({ faces }) {
  return applyOperation("split", { faces }, `Split off ${describeSelection({ faces })}.`);
}

/**
 * @param {LibrarySelection} selection
 * @param {boolean} isFalseDetection
 */
export function ignoreSelection(selection, isFalseDetection = false) {
  const message = `Ignored ${describeSelection(selection)}${isFalseDetection ? ": not a face" : ""}.`;
  return applyOperation("ignore", { ...selection, not_a_face: isFalseDetection }, message);
}

/** @param {LibrarySelection} selection */
export function restoreSelection(selection) {
  return applyOperation("restore", selection, `Restored ${describeSelection(selection)}.`);
}

/**
 * Show the dialog that names `selection`, with the crop of `exampleFaceId`.
 * @param {LibrarySelection} selection
 * @param {number} exampleFaceId
 * @param {string} currentName
 */
export function showSelectionNameDialog(selection, exampleFaceId, currentName = "") {
  const { faces = [], groups = [] } = selection;
  const title = faces.length + groups.length === 1 ? "Who is this?" : `Name ${describeSelection(selection)}`;
  const options = { title, createCrop: () => createFacePortrait(exampleFaceId), currentName };
  return showNameDialog(options, (target) => nameSelection(selection, target.name));
}
