// Search results as a justified grid under month headings. No image is cropped.

import { createElement, createKeyedList } from "./dom.js";
import { createLazyImage } from "./images.js";
import { PagedList } from "./paged-list.js";
import { openPhoto, setPhotoList } from "./photo-viewer.js";
import {
  buildPhotoUrl,
  formatCaptureDate,
  formatTimestamp,
  getFileName,
  getTimestamp,
  TILE_SIZE_PIXELS,
} from "./photos.js";
import { createScrollSentinel } from "./widgets.js";

/** @import { Query } from "./api.js" */
/** @import { Photo } from "./types.js" */
/** @typedef {[heading: string, photos: Photo[]]} PhotoSection */

const PHOTO_PAGE_SIZE = 60;
const MIN_ASPECT_RATIO = 0.4;
const MAX_ASPECT_RATIO = 3;
const MONTH_FORMAT = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "long" });

/** @param {Photo} initialPhoto */
function createTile(initialPhoto) {
  const { id, width, height } = initialPhoto;
  const timestamp = getTimestamp(initialPhoto);
  const caption = createElement("span", { className: "caption" });
  const guessBadge = createElement("span", { className: "tile-badge date-guess" }, "Date guessed");
  const node = createElement("button", { type: "button", className: "tile", onclick: () => openPhoto(id, timestamp) }, [
    createLazyImage("tile-image", buildPhotoUrl(id, timestamp, TILE_SIZE_PIXELS)),
    timestamp !== null &&
      createElement("span", { className: "tile-badge timestamp" }, `▶ ${formatTimestamp(timestamp)}`),
    guessBadge,
    caption,
  ]);
  const aspectRatio = Math.min(Math.max(width / height || 1, MIN_ASPECT_RATIO), MAX_ASPECT_RATIO);
  node.style.setProperty("--aspect-ratio", String(aspectRatio));

  /** @param {Photo} photo */
  function update(photo) {
    const names = [...new Set(photo.faces.map((face) => face.name).filter(Boolean))].join(", ");
    caption.textContent = names;
    guessBadge.hidden = !photo.is_date_guessed;
    node.ariaLabel = [getFileName(photo), names, formatCaptureDate(photo)].filter(Boolean).join(", ");
  }

  return { node, update };
}

/** @param {PhotoSection} section */
function createSection([heading]) {
  const tiles = createElement("div", { className: "tiles" });
  const getKey = (/** @type {Photo} */ photo) => [photo.id, photo.width, photo.height, getTimestamp(photo)].join();
  const renderTiles = createKeyedList(tiles, createTile, getKey);
  return {
    node: createElement("section", {}, createElement("h2", {}, heading), tiles),
    update: (/** @type {PhotoSection} */ [, photos]) => renderTiles(photos),
  };
}

/** @param {Photo} photo */
function getSectionHeading({ score, taken }) {
  return score === null ? MONTH_FORMAT.format(new Date(taken)) : "Best match first";
}

export class PhotoGrid {
  /** @type {PagedList<Photo>} */
  #list = new PagedList(PHOTO_PAGE_SIZE);
  #sections = createElement("div", { className: "months" });
  #renderSections = createKeyedList(this.#sections, createSection, ([heading]) => heading);
  #sentinel = createScrollSentinel(() => this.loadMore());
  node = createElement("div", { tabIndex: -1 }, this.#sections, this.#sentinel.node);

  get photos() {
    return this.#list.items;
  }

  get hasMore() {
    return this.#list.hasMore;
  }

  /**
   * Show the results of the search `query`, and let the photo viewer step through them.
   * @param {{ query: Query, form?: Record<string, unknown> }} search `form` has the upload of a search by face.
   * @param {AbortSignal} signal
   */
  async load(search, signal) {
    await this.#list.load({ path: "/api/library/photos", ...search }, signal);
    this.#render();
  }

  async loadMore() {
    await this.#list.loadMore();
    this.#render();
  }

  /** @param {number} index The position in `photos` of the tile to focus and scroll to. */
  focusTile(index) {
    /** @type {NodeListOf<HTMLElement>} */ (this.#sections.querySelectorAll(".tile"))[index]?.focus();
  }

  clear() {
    this.#renderSections([]);
    this.#sentinel.update(false);
  }

  #render() {
    this.#renderSections([...Map.groupBy(this.photos, getSectionHeading)]);
    this.#sentinel.update(this.hasMore);
    setPhotoList(this);
  }
}
