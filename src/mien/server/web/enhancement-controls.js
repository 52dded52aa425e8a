// The toggles that show an upload with low-light enhancement, occlusion restoration, or both.

import { fetchResponse } from "./api.js";
import { createButton, createElement, createHint, createRow, setChildren } from "./dom.js";
import { formatCount } from "./formatting.js";
import { DISPLAY_QUERY, decodeImage } from "./images.js";
import { showNotification } from "./notifications.js";

/** @import { Face } from "./types.js" */
/** @typedef {{ isBrightened: boolean, isRestored: boolean }} EnhancementState */

/**
 * @typedef {object} DisplayImages An undefined image stands for the original.
 * @property {HTMLImageElement} [displayImage]
 * @property {HTMLImageElement} [unrestoredImage] The same image without synthesized pixels.
 */

const RESTORATION_WARNING = "What was covered is a guess. It is for looking at, and plays no part in naming anyone.";

/**
 * Return the title of `state`, which is empty for the original image.
 * @param {EnhancementState} state
 */
function formatTitle({ isBrightened, isRestored }) {
  return [isBrightened && "Brightened", isRestored && "Restored"].filter(Boolean).join(" and ");
}

export class EnhancementControls {
  #file;
  #onChange;
  /** @type {Map<string, { image: HTMLImageElement, restoredCount: number, stillCoveredCount: number }>} By title. */
  #cache = new Map();
  /** @type {EnhancementState} */
  #state = { isBrightened: false, isRestored: false };
  #brightenButton = createButton("Brightened", () => this.#toggleOption("isBrightened"), { ariaPressed: "false" });
  #restoreButton = createButton("Restored", () => this.#toggleOption("isRestored"), { ariaPressed: "false" });
  #warnings = createElement("div");
  node = createElement(
    "div",
    { className: "enhancement-controls" },
    createRow(this.#brightenButton, this.#restoreButton),
    this.#warnings,
  );

  /**
   * @param {File} file
   * @param {Face[]} faces
   * @param {(images: DisplayImages) => void} onChange
   */
  constructor(file, faces, onChange) {
    this.#file = file;
    this.#onChange = onChange;
    this.#restoreButton.hidden = !faces.some((face) => face.covered.length > 0);
  }

  /** @param {EnhancementState} state */
  async #fetchImage(state) {
    const path = state.isRestored ? "/api/restore" : "/api/enhance";
    const query = state.isRestored ? { enhance: state.isBrightened, ...DISPLAY_QUERY } : DISPLAY_QUERY;
    const { headers, body } = await fetchResponse("POST", path, { query, form: { image: this.#file } });
    return {
      image: await decodeImage(body, `${formatTitle(state)}: ${this.#file.name}`),
      restoredCount: Number(headers.get("mien-faces-restored")),
      stillCoveredCount: Number(headers.get("mien-faces-still-covered")),
    };
  }

  /**
   * @param {keyof EnhancementState} option
   * @returns {Promise<void>}
   */
  async #toggleOption(option) {
    const previousState = this.#state;
    const state = { ...previousState, [option]: !previousState[option] };
    const title = formatTitle(state);
    if (title && !this.#cache.has(title)) this.#cache.set(title, await this.#fetchImage(state));
    // The other option was toggled during the request.
    if (this.#state !== previousState) return this.#toggleOption(option);
    const { image, restoredCount = 0, stillCoveredCount = 0 } = this.#cache.get(title) ?? {};
    if (state.isRestored && restoredCount === 0) {
      showNotification("Nothing was restored: Mien cannot make out where the cover ends.");
      return;
    }
    this.#state = state;
    this.#brightenButton.ariaPressed = String(state.isBrightened);
    this.#restoreButton.ariaPressed = String(state.isRestored);
    setChildren(
      this.#warnings,
      restoredCount > 0 && createHint(RESTORATION_WARNING),
      stillCoveredCount > 0 && createHint(`${formatCount(stillCoveredCount, "face is", "faces are")} still covered.`),
    );
    const unrestoredImage = this.#cache.get(formatTitle({ ...state, isRestored: false }))?.image;
    this.#onChange({ displayImage: image, unrestoredImage });
  }
}
