// A layer above an image, on which the user draws a box by pointer or moves one by keyboard.

import { createElement, setBoxPosition } from "./dom.js";

/** @import { Box } from "./types.js" */

const MIN_DRAG_PIXELS = 8;
const INITIAL_BOX_PIXELS = 96;
const KEY_STEP_PIXELS = 8;
/** @type {Record<string, Box>} The direction in which each key moves x0, y0, x1 and y1. */
const KEY_DIRECTIONS = {
  ArrowLeft: [-1, 0, -1, 0],
  ArrowRight: [1, 0, 1, 0],
  ArrowUp: [0, -1, 0, -1],
  ArrowDown: [0, 1, 0, 1],
  "+": [-1, -1, 1, 1],
  "=": [-1, -1, 1, 1],
  "-": [1, 1, -1, -1],
};

export class BoxSelector {
  /** @type {Box} Two opposite corners, in CSS pixels of the layer. */
  #corners = [0, 0, 0, 0];
  #onSelect;
  #outline = createElement("div");
  node = createElement(
    "div",
    { className: "box-selector", role: "application", ariaLabel: "Box around the face", tabIndex: -1, hidden: true },
    this.#outline,
  );

  /** @param {(box: Box) => unknown} onSelect Receives fractions of the layer's width and height. */
  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.node.onpointerdown = ({ pointerId, offsetX, offsetY }) => {
      this.node.setPointerCapture(pointerId);
      this.#setCorners([offsetX, offsetY, offsetX, offsetY]);
    };
    this.node.onpointermove = ({ pointerId, offsetX, offsetY }) => {
      const [startX, startY] = this.#corners;
      if (this.node.hasPointerCapture(pointerId)) this.#setCorners([startX, startY, offsetX, offsetY]);
    };
    this.node.onpointerup = () => this.#submitBox();
    this.node.onkeydown = (event) => this.#handleKey(event);
  }

  start() {
    this.node.hidden = false;
    const x0 = (this.node.clientWidth - INITIAL_BOX_PIXELS) / 2;
    const y0 = (this.node.clientHeight - INITIAL_BOX_PIXELS) / 2;
    this.#setCorners([x0, y0, x0 + INITIAL_BOX_PIXELS, y0 + INITIAL_BOX_PIXELS]);
    this.node.focus();
  }

  stop() {
    if (document.activeElement === this.node) this.node.closest("dialog")?.focus();
    this.node.hidden = true;
  }

  /** @returns {Box} */
  get #relativeBox() {
    const [startX, startY, endX, endY] = this.#corners;
    const { clientWidth, clientHeight } = this.node;
    return [
      Math.max(0, Math.min(startX, endX) / clientWidth),
      Math.max(0, Math.min(startY, endY) / clientHeight),
      Math.min(1, Math.max(startX, endX) / clientWidth),
      Math.min(1, Math.max(startY, endY) / clientHeight),
    ];
  }

  /** @param {Box} corners */
  #setCorners(corners) {
    this.#corners = corners;
    setBoxPosition(this.#outline, this.#relativeBox);
  }

  /** @param {KeyboardEvent} event */
  #handleKey(event) {
    const direction = KEY_DIRECTIONS[event.key];
    if (direction) {
      const corners = this.#corners.map((coordinate, index) => coordinate + KEY_STEP_PIXELS * direction[index]);
      this.#setCorners(/** @type {Box} */ (corners));
    } else if (event.key === "Enter") this.#submitBox();
    else if (event.key === "Escape") this.stop();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  #submitBox() {
    const { width, height } = this.#outline.getBoundingClientRect();
    if (Math.min(width, height) < MIN_DRAG_PIXELS) return;
    const box = this.#relativeBox;
    this.stop();
    this.#onSelect(box);
  }
}
