// An image with bounding boxes and labels. No label overlaps a box or another label.

import { createElement, createKeyedList, isOverlapping, setBoxPosition, setChildren } from "./dom.js";

/** @import { Box, Size } from "./types.js" */

/**
 * @typedef {object} Annotation
 * @property {Box} box
 * @property {string} title
 * @property {string[]} [labels] Alternatives in order of preference. The first that fits is shown.
 * @property {boolean} isIdentified
 * @property {boolean} [isSelected] Undefined if faces are not selectable.
 * @property {boolean} [isSpoof]
 * @property {() => void} [onClick]
 */

/**
 * Return the label rectangles that fit within `bounds`: below `box`, above it, then on its right and left.
 * @param {DOMRect} box
 * @param {Size} labelSize
 * @param {DOMRect} bounds
 */
function getLabelCandidates(box, { width, height }, bounds) {
  const centeredLeft = Math.max(bounds.left, Math.min((box.left + box.right - width) / 2, bounds.right - width));
  const candidates = [
    new DOMRect(centeredLeft, box.bottom, width, height),
    new DOMRect(centeredLeft, box.top - height, width, height),
    new DOMRect(box.right, box.top, width, height),
    new DOMRect(box.left - width, box.top, width, height),
  ];
  return candidates.filter(
    ({ left, top, right, bottom }) =>
      left >= bounds.left && top >= bounds.top && right <= bounds.right && bottom <= bounds.bottom,
  );
}

class AnnotationView {
  node = createElement("button", { type: "button", className: "face-box" });
  labelElement = createElement("span", { className: "face-label", ariaHidden: "true" });
  /** @type {string[]} */
  labels = [];

  /** @param {Annotation & Size} annotation With the size of the image in whose pixels the box is given. */
  update({ box, width, height, labels = [], title, isIdentified, isSpoof = false, isSelected, onClick }) {
    const [x0, y0, x1, y1] = box;
    setBoxPosition(this.node, [x0 / width, y0 / height, x1 / width, y1 / height]);
    for (const element of [this.node, this.labelElement]) {
      element.classList.toggle("identified", isIdentified);
      element.classList.toggle("spoof", isSpoof);
    }
    this.node.title = title;
    this.node.onclick = onClick ?? null;
    this.node.inert = !onClick;
    // If faces are not selectable, keyboard users have the list next to the image.
    this.node.tabIndex = isSelected === undefined ? -1 : 0;
    this.node.ariaPressed = isSelected === undefined ? null : String(isSelected);
    this.labels = labels;
  }

  /**
   * Position the first label that fits within `bounds` and add it to `occupiedRects`, or remove the label.
   * @param {DOMRect} bounds
   * @param {DOMRect[]} occupiedRects
   */
  positionLabel(bounds, occupiedRects) {
    const box = this.node.getBoundingClientRect();
    for (const text of this.labels) {
      this.labelElement.textContent = text;
      const candidates = getLabelCandidates(box, this.labelElement.getBoundingClientRect(), bounds);
      const freeRect = candidates.find((candidate) => !occupiedRects.some((rect) => isOverlapping(candidate, rect)));
      if (!freeRect) continue;
      this.labelElement.style.left = `${(100 * (freeRect.left - bounds.left)) / bounds.width}%`;
      this.labelElement.style.top = `${(100 * (freeRect.top - bounds.top)) / bounds.height}%`;
      occupiedRects.push(freeRect);
      return;
    }
    this.labelElement.remove();
  }
}

export class FaceOverlay {
  #imageLayer = createElement("div");
  #boxLayer = createElement("div");
  #labelLayer = createElement("div");
  /** @type {(annotations: (Annotation & Size)[]) => AnnotationView[]} */
  #renderAnnotations = createKeyedList(
    this.#boxLayer,
    () => new AnnotationView(),
    (_, index) => index,
  );
  /** @type {AnnotationView[]} */
  #views = [];
  node = createElement("div", { className: "face-overlay" }, this.#imageLayer, this.#boxLayer, this.#labelLayer);

  constructor() {
    new ResizeObserver(() => this.#positionLabels()).observe(this.node);
  }

  /**
   * @param {HTMLImageElement} image
   * @param {Size} originalSize The size of the image in whose pixels the boxes are given.
   * @param {Annotation[]} annotations
   */
  render(image, { width, height }, annotations) {
    if (this.#imageLayer.firstChild !== image) setChildren(this.#imageLayer, image);
    this.node.style.setProperty("--aspect-ratio", String(image.naturalWidth / image.naturalHeight));
    this.#views = this.#renderAnnotations(annotations.map((annotation) => ({ ...annotation, width, height })));
    this.#positionLabels();
  }

  /**
   * Highlight the box at `getIndex()` while `element` is hovered or focused.
   * @param {HTMLElement} element
   * @param {() => number} getIndex
   */
  bindHighlight(element, getIndex) {
    for (const type of ["pointerenter", "focusin"])
      element.addEventListener(type, () => this.#highlightBox(getIndex()));
    for (const type of ["pointerleave", "focusout"]) element.addEventListener(type, () => this.#highlightBox(null));
  }

  /** @param {number | null} highlightedIndex */
  #highlightBox(highlightedIndex) {
    for (const [index, { node }] of this.#views.entries())
      node.classList.toggle("highlighted", index === highlightedIndex);
  }

  #positionLabels() {
    const bounds = this.node.getBoundingClientRect();
    const occupiedRects = this.#views.map(({ node }) => node.getBoundingClientRect());
    this.#labelLayer.replaceChildren(...this.#views.map((view) => view.labelElement));
    for (const view of this.#views) view.positionLabel(bounds, occupiedRects);
  }
}
