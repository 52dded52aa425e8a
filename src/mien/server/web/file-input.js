// Image input: the file picker, dropped files and directories, and the webcam.

import { showDialog } from "./dialogs.js";
import { createButton, createElement, isDialogOpen } from "./dom.js";
import { UserError } from "./errors.js";

/** @typedef {(files: File[]) => unknown} FilesCallback */

const ACCEPTED_TYPES = "image/*,.heic,.heif";
const WEBCAM_JPEG_QUALITY = 0.95;

/** @param {File} file */
function isImageFile({ name, type }) {
  return type.startsWith("image/") || /\.hei[cf]$/i.test(name);
}

/**
 * @param {{ multiple: boolean }} options
 * @param {FilesCallback} onFiles
 */
export function openFilePicker({ multiple }, onFiles) {
  const input = createElement("input", { type: "file", accept: ACCEPTED_TYPES, multiple });
  input.onchange = () => onFiles([...(input.files ?? [])]);
  input.click();
}

async function openWebcam() {
  if (!navigator.mediaDevices) {
    throw new UserError("Browsers allow the camera only on localhost and https pages; choose a picture instead.");
  }
  return navigator.mediaDevices.getUserMedia({ video: { width: { ideal: 1280 } } }).catch((error) => {
    throw new UserError(`The camera cannot be used (${error.message}); allow it for this page, or choose a picture.`);
  });
}

/** Show the webcam in a dialog, and return the captured frame as a file, or undefined if the user cancels. */
async function captureWebcamImage() {
  const stream = await openWebcam();
  const video = createElement("video", { srcObject: stream, autoplay: true, playsInline: true, muted: true });
  const file = await showDialog({ title: "Camera", body: [video], confirmLabel: "Take the picture" }, async () => {
    if (!video.videoWidth) throw new UserError("The camera is still starting; try again.");
    const canvas = createElement("canvas", { width: video.videoWidth, height: video.videoHeight });
    canvas.getContext("2d")?.drawImage(video, 0, 0);
    const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", WEBCAM_JPEG_QUALITY));
    return new File([blob], "From the camera", { type: blob.type });
  });
  for (const track of stream.getTracks()) track.stop();
  return file;
}

/**
 * Return the entries of `directory`. `readEntries` returns them in batches, and then an empty batch.
 * @param {FileSystemDirectoryEntry} directory
 */
async function listDirectory(directory) {
  const reader = directory.createReader();
  /** @type {FileSystemEntry[]} */
  const entries = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return entries;
    entries.push(...batch);
  }
}

/**
 * Return the image files at or under `entry` in natural order, without hidden files.
 * @param {FileSystemEntry} entry
 * @returns {Promise<File[]>}
 */
async function collectImageFiles(entry) {
  if (entry.isFile) {
    const fileEntry = /** @type {FileSystemFileEntry} */ (entry);
    const file = await new Promise((resolve, reject) => fileEntry.file(resolve, reject));
    return isImageFile(file) ? [file] : [];
  }
  const children = await listDirectory(/** @type {FileSystemDirectoryEntry} */ (entry));
  const visibleChildren = children.filter(({ name }) => !name.startsWith("."));
  visibleChildren.sort((first, second) => first.name.localeCompare(second.name, undefined, { numeric: true }));
  return (await Promise.all(visibleChildren.map(collectImageFiles))).flat();
}

/** @param {DataTransfer} dataTransfer */
async function getDroppedFiles({ items }) {
  const pendingFiles = [...items].map((item) => {
    const entry = item.webkitGetAsEntry();
    if (!entry?.isDirectory) return item.getAsFile();
    return collectImageFiles(entry).catch(() => {
      throw new UserError(`The folder ${entry.name} cannot be read; choose the pictures in it instead.`);
    });
  });
  const files = (await Promise.all(pendingFiles)).flat().filter((file) => file !== null);
  if (files.length === 0) throw new UserError("What was dropped holds no pictures.");
  return files;
}

/**
 * Call `onFiles` with the files that are dropped on `element`, while `isEnabled()` is true.
 * @param {HTMLElement} element
 * @param {FilesCallback} onFiles
 * @param {() => boolean} isEnabled
 */
export function registerDropTarget(element, onFiles, isEnabled = () => true) {
  /** @param {DragEvent} event */
  function isAccepted({ dataTransfer }) {
    const isBehindDialog = isDialogOpen() && !element.closest("dialog");
    return dataTransfer?.types.includes("Files") && isEnabled() && !isBehindDialog && !element.closest(":disabled");
  }

  element.addEventListener("dragover", (event) => {
    if (isAccepted(event)) element.classList.add("drag-over");
  });
  element.addEventListener("dragleave", () => element.classList.remove("drag-over"));
  element.addEventListener("drop", async (event) => {
    element.classList.remove("drag-over");
    if (event.dataTransfer && isAccepted(event)) onFiles(await getDroppedFiles(event.dataTransfer));
  });
}

/**
 * Create the file picker and webcam buttons. Callers register a larger ancestor as the drop target.
 * @param {{ multiple: boolean }} options
 * @param {FilesCallback} onFiles
 */
export function createFileInput({ multiple }, onFiles) {
  const pickerLabel = multiple ? "Choose pictures" : "Choose a picture";
  const pickerButton = createButton(pickerLabel, () => openFilePicker({ multiple }, onFiles), { className: "primary" });
  const webcamButton = createButton("Use the camera", async () => {
    const file = await captureWebcamImage();
    if (file) onFiles([file]);
  });
  const dropText = multiple ? "or drop them, or a folder, here" : "or drop it here";
  const dropHint = createElement("span", { className: "hint" }, dropText);
  return createElement("div", { className: "file-input" }, pickerButton, webcamButton, dropHint);
}
