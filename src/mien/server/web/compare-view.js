// The Compare view: verifies a face in one image against a face in another.

import { refreshActiveView } from "./active-view.js";
import { callApi } from "./api.js";
import {
  createButton,
  createElement,
  createErrorMessage,
  createHint,
  createRow,
  setChildren,
  setChildrenAndFocus,
} from "./dom.js";
import { UnavailableError, UserError } from "./errors.js";
import { FaceOverlay } from "./face-overlay.js";
import { createFileInput, registerDropTarget } from "./file-input.js";
import { formatCount, formatSentence } from "./formatting.js";
import { createQualityWarning, cropFace, loadPreview } from "./images.js";
import { showNotification } from "./notifications.js";
import { createViewHeader } from "./widgets.js";

/** @import { BestPair, Child, Detections, Face, View } from "./types.js" */
/** @typedef {Detections<Face & { template: string }> & { preview: HTMLImageElement }} ImageAnalysis */

class ComparisonInput {
  #isReference;
  #overlay = new FaceOverlay();
  #imageContainer = createElement("div");
  #hintContainer = createElement("div");
  /** @type {File | undefined} */
  #file;
  /** @type {Promise<void> | undefined} */
  #analysisTask;
  /** @type {ImageAnalysis | undefined} */
  #analysis;
  /** @type {number | undefined} The face that the user selected. If undefined, every face is compared. */
  selectedIndex;

  /**
   * @param {string} title
   * @param {boolean} isReference
   */
  constructor(title, isReference) {
    this.#isReference = isReference;
    const onFiles = this.#setFiles.bind(this);
    const children = [this.#imageContainer, this.#hintContainer, createFileInput({ multiple: false }, onFiles)];
    this.node = createElement("div", { className: "card", role: "group", ariaLabel: title, tabIndex: -1 }, children);
    registerDropTarget(this.node, onFiles);
  }

  get isReady() {
    return this.#analysis !== undefined;
  }

  get templates() {
    const templates = this.#analysis?.faces.map((face) => face.template) ?? [];
    return this.selectedIndex === undefined ? templates : [templates[this.selectedIndex]];
  }

  /** Analyze the current file, unless that is done or in progress. */
  async analyzeFile() {
    if (!this.#file) return;
    this.#analysisTask ??= this.#fetchAnalysis(this.#file);
    await this.#analysisTask;
  }

  /** @param {number} index */
  createCrop(index) {
    return this.#analysis && cropFace(this.#analysis.preview, this.#analysis.width, this.#analysis.faces[index].box);
  }

  /**
   * Render the faces, with the one at `comparedIndex` selected.
   * @param {number | undefined} comparedIndex
   * @param {boolean} isMatch
   */
  renderFaces(comparedIndex = this.selectedIndex, isMatch = false) {
    if (!this.#analysis) return;
    const { preview, faces } = this.#analysis;
    const annotations = faces.map(({ box }, index) => ({
      box,
      title: `Face ${index + 1}`,
      isIdentified: isMatch && index === comparedIndex,
      isSelected: index === comparedIndex,
      onClick: () => this.#selectFace(index),
    }));
    this.#overlay.render(preview, this.#analysis, annotations);
    const qualityWarning = comparedIndex !== undefined && createQualityWarning(faces[comparedIndex]);
    const selectionHint =
      this.selectedIndex === undefined
        ? createHint(
            `${formatCount(faces.length, "face")}: the best match is taken. Press a face to choose it instead.`,
          )
        : createRow(createButton("Take the best match", () => this.#selectFace(undefined)));
    setChildrenAndFocus(this.#hintContainer, this.node, qualityWarning, faces.length > 1 && selectionHint);
  }

  /** @param {File[]} files */
  #setFiles(files) {
    const [file] = files;
    if (files.length > 1) showNotification(`Each side takes one picture, so ${file.name} was taken.`);
    this.#file = file;
    this.#analysisTask = undefined;
    this.#analysis = undefined;
    this.selectedIndex = undefined;
    setChildren(this.#imageContainer, createHint(`Looking at ${file.name}…`));
    setChildren(this.#hintContainer);
    return restartComparison();
  }

  /** @param {number | undefined} index */
  #selectFace(index) {
    this.selectedIndex = index;
    return restartComparison();
  }

  /** @param {File} file */
  async #fetchAnalysis(file) {
    try {
      const query = { as_reference: this.#isReference };
      const detections = await callApi("POST", "/api/templates", { query, form: { image: file } });
      if (detections.faces.length === 0) {
        throw new UserError(`${file.name} shows no face; use a picture in which it is larger or clearer.`);
      }
      const preview = await loadPreview(file);
      if (file !== this.#file) return;
      this.#analysis = { ...detections, preview };
      setChildren(this.#imageContainer, this.#overlay.node);
      this.renderFaces();
    } catch (error) {
      if (file !== this.#file) return;
      if (error instanceof UnavailableError) {
        setChildren(this.#imageContainer, createHint(`${file.name} has not been looked at yet.`));
        this.#analysisTask = undefined;
        throw error;
      }
      setChildren(this.#imageContainer, createErrorMessage(error));
    }
  }
}

const probeInput = new ComparisonInput("First picture", false);
const referenceInput = new ComparisonInput("Second picture", true);
const inputs = [probeInput, referenceInput];
const resultCard = createElement("div", {
  id: "comparison-result",
  className: "card comparison-result",
  role: "status",
});
const node = createElement("section", { id: "compare-view" }, [
  createViewHeader("Are these the same person?"),
  resultCard,
  createElement("div", { id: "comparison-inputs" }, probeInput.node, referenceInput.node),
]);

/**
 * @param {Child[]} children
 * @param {boolean} isMatch
 */
function renderResult(children, isMatch = false) {
  setChildren(resultCard, children).classList.toggle("match", isMatch);
}

/** @type {View["refresh"]} */
async function compareInputs(_, signal) {
  await Promise.all(inputs.map((input) => input.analyzeFile()));
  signal.throwIfAborted();
  const readyInputs = inputs.filter((input) => input.isReady);
  if (readyInputs.length < inputs.length) {
    for (const input of readyInputs) input.renderFaces();
    renderResult([
      createHint(readyInputs.length > 0 ? "Now add the other picture." : "Add two pictures. Neither is kept."),
    ]);
    return;
  }
  const probes = probeInput.templates;
  const references = referenceInput.templates;
  /** @type {{ best: BestPair }} */
  const { best } = await callApi("POST", "/api/score", { json: { probes, references }, signal });
  const probeIndex = probeInput.selectedIndex ?? best.probe;
  const referenceIndex = referenceInput.selectedIndex ?? best.reference;
  probeInput.renderFaces(probeIndex, best.same);
  referenceInput.renderFaces(referenceIndex, best.same);
  const pairCount = probes.length * references.length;
  const description = createElement("div", {}, [
    createElement("h2", {}, best.same ? "The same person" : "Not shown to be the same person"),
    createHint(formatSentence(best.in_words)),
    pairCount > 1 && !best.same && createHint(`The best of ${pairCount} pairs has to be closer than one pair alone.`),
  ]);
  renderResult([probeInput.createCrop(probeIndex), description, referenceInput.createCrop(referenceIndex)], best.same);
}

function restartComparison() {
  renderResult([createHint("Comparing…")]);
  return refreshActiveView();
}

/** @type {View} */
export const compareView = {
  node,
  refresh: compareInputs,
  ignoresLibrary: true,
  markOutdated: () => renderResult([createHint("Not compared yet.")]),
};
