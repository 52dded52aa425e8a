// One upload with its identified faces, and the buttons that correct them.

import { callApi } from "./api.js";
import { createChangeButton } from "./changes.js";
import {
  createButton,
  createElement,
  createErrorMessage,
  createHint,
  createKeyedList,
  createRow,
  setChildren,
  setChildrenAndFocus,
  setHidden,
} from "./dom.js";
import { EnhancementControls } from "./enhancement-controls.js";
import { rejectIdentification, showFaceNameDialog } from "./enrollment.js";
import { UnavailableError } from "./errors.js";
import { FaceOverlay } from "./face-overlay.js";
import { formatSentence } from "./formatting.js";
import { deleteRejection } from "./gallery-changes.js";
import { createQualityWarning, cropFace, loadPreview } from "./images.js";

/** @import { DisplayImages } from "./enhancement-controls.js" */
/** @import { Child, Detections, Identification, UploadedFace } from "./types.js" */

/**
 * @typedef {object} FaceDisplay
 * @property {number} index
 * @property {string} numberLabel Empty if the image has only one face.
 * @property {() => HTMLElement} createCrop
 */
/** @typedef {Identification & FaceDisplay & UploadedFace} DisplayedFace */

/** A candidate whose score is further than this below the threshold is not mentioned. */
const NEAR_MATCH_MARGIN = 1.5;

/** @param {Identification} identification */
function describeIdentification({ name, rejection, candidates, score, threshold, in_words }) {
  if (name !== null) return formatSentence(in_words);
  if (rejection)
    return `Looks like ${rejection.name}, but you said “Not this person” of this face, or of one very like it.`;
  const [bestCandidate] = candidates;
  if (!bestCandidate || score < threshold - NEAR_MATCH_MARGIN) return "Not like anyone Mien knows.";
  if (score >= threshold) return `Looks like ${bestCandidate.name}, but another face here looks more so.`;
  return `A little like ${bestCandidate.name}, but not enough to say: ${in_words}.`;
}

/**
 * Return the overlay labels of a face, longest first.
 * @param {DisplayedFace} face
 */
function getOverlayLabels({ name, numberLabel }) {
  if (!numberLabel) return [name ?? "Unknown"];
  return name ? [`${numberLabel} ${name}`, numberLabel] : [numberLabel];
}

/**
 * @param {DisplayedFace} initialFace
 * @param {FaceOverlay} overlay
 */
function createFaceRow(initialFace, overlay) {
  let face = initialFace;
  const cropContainer = createElement("div");
  const description = createElement("div");
  const nameButton = createChangeButton("", () => showFaceNameDialog(face));
  const rejectButton = createChangeButton("Not this person", () => rejectIdentification(face));
  const unrejectButton = createChangeButton("Take that back", async () =>
    face.rejection ? deleteRejection(face.rejection) : undefined,
  );
  const details = createElement("div", {}, description, createRow(nameButton, rejectButton, unrejectButton));
  const node = createElement("div", { className: "face-row", tabIndex: -1 }, cropContainer, details);
  overlay.bindHighlight(node, () => face.index);

  /** @param {DisplayedFace} updatedFace */
  function update(updatedFace) {
    face = updatedFace;
    const isIdentified = face.name !== null;
    node.classList.toggle("identified", isIdentified);
    const numberBadge = face.numberLabel && createElement("span", { className: "face-number" }, face.numberLabel);
    setChildren(cropContainer, face.createCrop(), numberBadge);
    const heading = createElement("h2", {}, face.name ?? "Unknown");
    setChildren(description, heading, createHint(describeIdentification(face)), createQualityWarning(face));
    nameButton.textContent = isIdentified ? "This is…" : "Name this person";
    setHidden(rejectButton, !isIdentified, nameButton);
    setHidden(unrejectButton, isIdentified || !face.rejection, nameButton);
  }

  return { node, update };
}

export class ResultCard {
  #file;
  #overlay = new FaceOverlay();
  #imageColumn = createElement("div", { className: "image-column" });
  #statusElement = createElement("div");
  #faceList = createElement("div");
  #renderRows = createKeyedList(
    this.#faceList,
    (/** @type {DisplayedFace} */ face) => createFaceRow(face, this.#overlay),
    (face) => face.index,
  );
  /** @type {Detections<Identification> & { preview: HTMLImageElement } | undefined} */
  #result;
  /** @type {DisplayImages} */
  #displayImages = {};

  /** @param {File} file */
  constructor(file) {
    this.#file = file;
    const columns = [this.#imageColumn, createElement("div", {}, this.#statusElement, this.#faceList)];
    this.node = createElement("article", { className: "card result", ariaLabel: file.name, tabIndex: -1 }, columns);
    this.#setStatus(createHint("Waiting…"));
  }

  /**
   * Show that the image was not processed, with a button that calls `retry`.
   * @param {() => unknown} retry
   */
  markSkipped(retry) {
    const message = this.#result ? "These names may be out of date." : "Not looked at yet.";
    this.#setStatus(createRow(createHint(message), createButton("Look now", retry)));
  }

  /** Request the identifications and render them. After an error, the previous result stays visible. */
  async identifyFaces() {
    if (!this.#result) this.#setStatus(createHint("Looking…"));
    try {
      await this.#fetchResult();
    } catch (error) {
      if (error instanceof UnavailableError) throw error;
      this.#setStatus(createErrorMessage(error));
      return;
    }
    if (this.#result?.faces.length) this.#setStatus();
    else
      this.#setStatus(
        createElement("h2", {}, "No face found"),
        createHint("Try a picture in which the face is larger or clearer."),
      );
    this.#renderFaces();
  }

  async #fetchResult() {
    /** @type {Detections<Identification>} */
    const detections = await callApi("POST", "/api/identify", { form: { image: this.#file } });
    const preview = this.#result?.preview ?? (await loadPreview(this.#file));
    if (!this.#result) {
      const controls = new EnhancementControls(this.#file, detections.faces, (images) => {
        this.#displayImages = images;
        this.#renderFaces();
      });
      setChildren(this.#imageColumn, this.#overlay.node, controls.node);
    }
    this.#result = { ...detections, preview };
  }

  /** @param {...Child} children */
  #setStatus(...children) {
    const heading = children.length > 0 && !this.#result && createElement("h2", {}, this.#file.name);
    setChildrenAndFocus(this.#statusElement, this.node, heading, children);
  }

  #renderFaces() {
    if (!this.#result) return;
    const { width, faces, preview } = this.#result;
    const { displayImage = preview, unrestoredImage = preview } = this.#displayImages;
    const displayedFaces = faces.map((face, index) => ({
      ...face,
      index,
      numberLabel: faces.length > 1 ? String(index + 1) : "",
      form: { image: this.#file, face: index },
      // Crops never come from a restored image, so that no one names a synthesized face.
      createCrop: () => cropFace(unrestoredImage, width, face.box),
    }));
    const rows = this.#renderRows(displayedFaces);
    const annotations = displayedFaces.map((face) => ({
      box: face.box,
      title: face.name ?? "Unknown",
      labels: getOverlayLabels(face),
      isIdentified: face.name !== null,
      onClick: () => rows[face.index].node.focus(),
    }));
    this.#overlay.render(displayImage, this.#result, annotations);
  }
}
