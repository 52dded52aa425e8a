// Dialogs that enroll uploaded images, and that correct the name of a face in one.

import { createChange } from "./changes.js";
import { runWithProgress, showDialog } from "./dialogs.js";
import { createCheckbox, createElement, createHint } from "./dom.js";
import { ApiError, catchStatus, UnavailableError, UserError } from "./errors.js";
import { createFileInput, registerDropTarget } from "./file-input.js";
import { formatCount } from "./formatting.js";
import { enrollFace, rejectFace, renamePerson } from "./gallery-changes.js";
import { createGalleryCrop, loadPreview } from "./images.js";
import { createFaceComparison, showNameDialog } from "./names.js";

/** @import { Change, NameChoice, UploadedFace } from "./types.js" */
/** @typedef {Omit<NameChoice, "typedName">} EnrollmentTarget */

/**
 * Enroll each of `files` as `target`. If every processed file fails, remove those from `files` and throw.
 * @param {File[]} files
 * @param {EnrollmentTarget} target
 * @returns {Promise<Change>}
 */
async function enrollFiles(files, target) {
  /** @type {number[]} One for each new face. */
  const actionIds = [];
  /** @type {string[]} */
  const messages = [];
  let duplicateCount = 0;
  let processedCount = 0;

  /** @param {File} image */
  async function enrollFile(image) {
    try {
      const result = await enrollFace(
        target.name,
        { image },
        { createCrop: () => loadPreview(image), signal: target.signal },
      );
      if (!result) messages.push(`${image.name} was left out.`);
      else if (result.body.is_new) actionIds.push(...result.actionIds);
      else duplicateCount++;
    } catch (error) {
      if (error instanceof UnavailableError) throw error;
      messages.push(`${image.name}: ${/** @type {Error} */ (error).message}`);
    }
    processedCount++;
  }

  try {
    await runWithProgress({ ...target, label: "Adding" }, files, enrollFile);
  } catch (error) {
    if (actionIds.length === 0) throw error;
    messages.unshift(/** @type {Error} */ (error).message);
  }
  if (processedCount < files.length) messages.unshift(`Stopped after ${processedCount} of ${files.length}.`);
  if (duplicateCount > 0) messages.unshift(`${formatCount(duplicateCount, "was", "were")} there already.`);
  if (actionIds.length === 0 && duplicateCount === 0) {
    files.splice(0, processedCount); // a retry would reject them again
    throw new UserError(messages.join("\n"));
  }
  messages.unshift(`Added ${formatCount(actionIds.length, "new picture")} of ${target.name}.`);
  return createChange(messages.join("\n"), actionIds);
}

/**
 * Show the dialog that adds images to the person `name`. Without `name`, the dialog also asks for one.
 * @param {string} [name]
 */
export function showEnrollmentDialog(name) {
  /** @type {File[]} */
  const files = [];
  const selectionHint = createHint("Clear pictures of this person alone work best.");

  function updateFileCount() {
    selectionHint.textContent = `${formatCount(files.length, "picture")} chosen.`;
  }

  /** @param {File[]} newFiles */
  function addFiles(newFiles) {
    files.push(...newFiles);
    updateFileCount();
  }

  /** @param {EnrollmentTarget} target */
  function submitFiles(target) {
    if (files.length === 0) throw new UserError("Choose a picture first, or use the camera.");
    return enrollFiles(files, target).finally(updateFileCount);
  }

  const dropTarget = createElement("div", {}, createFileInput({ multiple: true }, addFiles), selectionHint);
  registerDropTarget(dropTarget, addFiles);
  const options = { body: [dropTarget], confirmLabel: "Add" };
  if (!name) return showNameDialog({ title: "Add a person", ...options }, submitFiles);
  return showDialog({ title: `Add pictures of ${name}`, ...options }, (context) => submitFiles({ ...context, name }));
}

/**
 * Enroll `face` as `target`. The server also corrects its current name, if that is another person.
 * @param {UploadedFace} face
 * @param {NameChoice} target
 */
async function relabelFace({ name, form, createCrop }, target) {
  const correction = name === null || name === target.name ? {} : { instead_of: name };
  const result = await enrollFace(target.name, { ...form, ...correction }, { createCrop, signal: target.signal });
  return result && createChange(`Saved as ${result.body.name}.`, result.actionIds);
}

/**
 * Show the dialog that names `face`, or that renames the person whom it was identified as.
 * @param {UploadedFace} face
 */
export function showFaceNameDialog(face) {
  const { name, createCrop } = face;
  const renameCheckbox = createCheckbox(`The person is right, but not the name: rename ${name}`);
  const body = [
    name !== null && renameCheckbox.label,
    createHint("Mien keeps this face, and will know the person in other pictures."),
  ];
  const isRename = () => renameCheckbox.input.checked;
  return showNameDialog({ title: "Who is this?", createCrop, currentName: name ?? "", body, isRename }, (target) => {
    const isNewSpelling = target.name === name && target.typedName !== name;
    return name !== null && (isNewSpelling || isRename()) ? renamePerson(name, target) : relabelFace(face, target);
  });
}

/**
 * Reject the identification of `face`. If that very face is enrolled under the name, ask before removing it.
 * @param {UploadedFace} face
 */
export async function rejectIdentification({ name, form, createCrop }) {
  if (name === null) return undefined;
  const result = await rejectFace(name, form, false).catch(catchStatus(409));
  if (!(result instanceof ApiError)) return result;
  const enrolledCrop = createGalleryCrop(result.conflictingFace.id);
  const text = `This very face is saved as ${name}. To keep it under another name, cancel and choose “This is…”.`;
  const options = {
    title: `Remove this picture of ${name}?`,
    body: createFaceComparison([await createCrop(), "This face"], [enrolledCrop, name], text),
    confirmLabel: "Remove",
    isDestructive: true,
  };
  return showDialog(options, () => rejectFace(name, form, true));
}
