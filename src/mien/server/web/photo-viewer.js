// The full-screen viewer: a photograph with the names on its faces, or a video at the timestamp of a face.
// The URL parameters `photo` and `moment` select what it shows.

import { callApi, RequestScope } from "./api.js";
import { BoxSelector } from "./box-selector.js";
import { reportChange } from "./changes.js";
import {
  createButton,
  createElement,
  createErrorMessage,
  createHint,
  createIconButton,
  createLabeledIconButton,
  preserveFocus,
  setChildren,
  setHidden,
} from "./dom.js";
import { UserError } from "./errors.js";
import { FaceOverlay } from "./face-overlay.js";
import { DISPLAY_SIZE_PIXELS, loadCachedImage, loadImage } from "./images.js";
import { isShortcutEvent, isTargetMatching } from "./keyboard.js";
import { showSelectionNameDialog } from "./library-changes.js";
import { attachStatusArea, showNotification } from "./notifications.js";
import { registerSwipe, registerZoom } from "./photo-gestures.js";
import { createPhotoPanel } from "./photo-panel.js";
import {
  buildPhotoUrl,
  createExportButton,
  formatCaptureDate,
  formatTimestamp,
  getFileName,
  getTimestamp,
  TILE_SIZE_PIXELS,
} from "./photos.js";
import { closeOverlay, getRoute, openOverlay, setParameters } from "./route.js";

/** @import { PhotoGrid } from "./photo-grid.js" */
/** @import { Box, LibraryFace, Photo } from "./types.js" */

export const VIEWER_PARAMETERS = ["photo", "moment"];
const MARKING_HELP = "Drag a box around the face. Or move it with the arrow keys, size it with + and −, then Enter.";

/** @type {PhotoGrid | undefined} */
let photoList;
/** @type {PhotoViewer | undefined} */
let viewer;

/**
 * @param {number} photoId
 * @param {number | null} timestamp
 * @param {AbortSignal} [signal]
 */
function loadPhotoImage(photoId, timestamp, signal) {
  return loadImage(buildPhotoUrl(photoId, timestamp, DISPLAY_SIZE_PIXELS), { signal });
}

/** Return the search results that the current view shows, if any. */
function getPhotoList() {
  return photoList?.node.isConnected ? photoList : undefined;
}

class PhotoViewer {
  #photoId = 0;
  /** @type {number | null} */
  #timestamp = null;
  /** @type {Photo | undefined} */
  #photo;
  /** @type {Promise<HTMLImageElement> | undefined} Shared by the reloads of one photograph. */
  #imageTask;
  #isLoading = false;
  #photoScope = new RequestScope();
  #recordScope = new RequestScope();
  /** @type {number | undefined} The last known index in the search results. A correction can remove the photograph. */
  #lastIndex;

  #overlay = new FaceOverlay();
  #boxSelector = new BoxSelector((box) => this.#addFace(box));
  #markingBar = createElement("div", { className: "row marking-bar" }, [
    createElement("p", { role: "status" }, MARKING_HELP),
    createButton("Cancel", () => this.#boxSelector.stop()),
  ]);
  #media = createElement("div", { className: "media" });
  #title = createElement("h2");
  #subtitle = createHint("");
  #playButton = createButton("", () => this.#playVideo(), { className: "primary", hidden: true });
  #exportButton = createExportButton(() => ({ photo: this.#photoId }));
  #markButton = createButton("Mark a missed face", () => this.#startMarking());
  #panel = createPhotoPanel(this.#markButton, (row, getFace) =>
    this.#overlay.bindHighlight(row, () => this.#facesInFrame.indexOf(getFace())),
  );
  #panelButton = createLabeledIconButton("people", "Faces", () => this.#setPanelOpen(Boolean(this.#panel.node.hidden)));
  #previousButton = createIconButton("previous", "Previous", () => this.#showNeighbor(-1));
  #nextButton = createIconButton("next", "Next", () => this.#showNeighbor(1));
  #dialog = createElement("dialog", { className: "viewer", tabIndex: -1 });

  constructor() {
    const closeButton = createIconButton("close", "Close", () => this.#dialog.close());
    const titles = createElement("div", {}, this.#title, this.#subtitle);
    const header = createElement(
      "header",
      {},
      closeButton,
      titles,
      this.#playButton,
      this.#exportButton,
      this.#panelButton,
    );
    const stage = createElement("div", { className: "stage" }, this.#media, this.#previousButton, this.#nextButton);
    setChildren(this.#dialog, header, stage, this.#panel.node, this.#markingBar);
    this.#setPanelOpen(false);
    this.#overlay.node.append(this.#boxSelector.node);
    this.#dialog.onclose = () => {
      // Otherwise the URL changed first, and `syncPhotoViewer` closed the dialog.
      if (viewer === this) closeOverlay(...VIEWER_PARAMETERS);
    };
    this.#dialog.onkeydown = (event) => {
      if (!isShortcutEvent(event) || isTargetMatching(event, "video")) return;
      if (event.key === "ArrowLeft") this.#showNeighbor(-1);
      if (event.key === "ArrowRight") this.#showNeighbor(1);
    };
    registerSwipe(stage, (offset) => this.#showNeighbor(offset));
    registerZoom(stage);
    document.body.append(this.#dialog);
    this.#dialog.showModal();
    this.#dialog.focus();
    attachStatusArea();
  }

  close() {
    this.#photoScope.restart();
    this.#dialog.close();
    attachStatusArea();
    this.#dialog.remove();
    if (this.#lastIndex !== undefined) getPhotoList()?.focusTile(this.#lastIndex);
  }

  /**
   * @param {number} photoId
   * @param {number | null} timestamp
   */
  async showPhoto(photoId, timestamp) {
    if (photoId === this.#photoId && timestamp === this.#timestamp) return;
    this.#photoId = photoId;
    this.#timestamp = timestamp;
    this.#photoScope.restart();
    this.#photo = undefined;
    this.#imageTask = undefined;
    this.#lastIndex = undefined;
    this.#setLoading(true);
    this.#resetZoom();
    this.#boxSelector.stop();
    this.updateNavigation();
    await Promise.all([this.#showThumbnail(), this.reloadPhoto()]);
    const nextPhoto = this.#getNeighbor(1);
    // This only fills the cache. A failure is reported when that image is shown.
    if (nextPhoto) loadPhotoImage(nextPhoto.id, getTimestamp(nextPhoto), this.#photoScope.signal).catch(() => {});
  }

  async reloadPhoto() {
    const signal = AbortSignal.any([this.#photoScope.signal, this.#recordScope.restart()]);
    this.#imageTask ??= loadPhotoImage(this.#photoId, this.#timestamp, this.#photoScope.signal);
    try {
      const [photo, image] = await Promise.all([
        callApi("GET", `/api/library/photos/${this.#photoId}`, { signal }),
        this.#imageTask,
      ]);
      signal.throwIfAborted();
      if (!this.#photo) setChildren(this.#media, this.#overlay.node);
      this.#photo = photo;
      this.#render(photo, image);
      this.updateNavigation();
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.#photo = undefined;
      this.#imageTask = undefined;
      for (const button of [this.#playButton, this.#exportButton, this.#panelButton]) button.hidden = true;
      this.#setPanelOpen(false);
      for (const element of [this.#title, this.#subtitle]) setChildren(element);
      setChildren(this.#media, createErrorMessage(error));
    }
    this.#setLoading(false);
  }

  /** Find the photograph in the search results, and show the buttons that lead to its neighbours. */
  updateNavigation() {
    const list = getPhotoList();
    const index = list?.photos.findIndex(({ id }) => id === this.#photoId) ?? -1;
    if (index >= 0) this.#lastIndex = index;
    // After a reload, the photograph may lie beyond the first page. Each new page calls this method again.
    const oldestLoaded = list?.photos.at(-1);
    const mayFollow = oldestLoaded && this.#photo && oldestLoaded.taken >= this.#photo.taken;
    if (list?.hasMore && this.#lastIndex === undefined && mayFollow) list.loadMore();
    const hasNext = this.#getNeighbor(1) || (this.#lastIndex !== undefined && list?.hasMore);
    setHidden(this.#previousButton, !this.#getNeighbor(-1), this.#dialog);
    setHidden(this.#nextButton, !hasNext, this.#dialog);
  }

  get #facesInFrame() {
    return this.#photo?.faces.filter((face) => face.moment === this.#timestamp) ?? [];
  }

  /** @param {number} offset -1, 0 or 1. */
  #getNeighbor(offset) {
    if (this.#lastIndex === undefined) return undefined;
    const photos = getPhotoList()?.photos ?? [];
    // If the photograph was removed from the results, the next one has taken its index.
    const isRemoved = photos[this.#lastIndex]?.id !== this.#photoId;
    return photos[this.#lastIndex + (isRemoved ? Math.min(offset, 0) : offset)];
  }

  /** @param {number} offset */
  async #showNeighbor(offset) {
    const photoId = this.#photoId;
    if (offset > 0 && this.#lastIndex !== undefined && !this.#getNeighbor(offset)) await getPhotoList()?.loadMore();
    const photo = this.#getNeighbor(offset);
    if (!photo || !this.#dialog.open || photoId !== this.#photoId) return;
    setParameters({ photo: photo.id, moment: getTimestamp(photo) }, { replace: true });
  }

  /** Show what the grid has loaded of the photograph, until the full image arrives. */
  async #showThumbnail() {
    const photo = this.#getNeighbor(0);
    if (!photo) return;
    this.#renderTitle(photo);
    const thumbnail = await loadCachedImage(buildPhotoUrl(photo.id, this.#timestamp, TILE_SIZE_PIXELS));
    if (photo.id !== this.#photoId || !this.#isLoading) return;
    setChildren(this.#media, thumbnail);
  }

  /** @param {boolean} isLoading While it is true, the panel still holds the previous photograph's faces. */
  #setLoading(isLoading) {
    this.#isLoading = isLoading;
    preserveFocus(
      this.#dialog,
      () => this.#dialog,
      () => this.#panel.node.toggleAttribute("inert", isLoading),
    );
    this.#overlay.node.inert = isLoading;
  }

  #resetZoom() {
    this.#media.parentElement?.classList.remove("zoomed");
  }

  /** @param {boolean} isOpen */
  #setPanelOpen(isOpen) {
    this.#resetZoom();
    setHidden(this.#panel.node, !isOpen, this.#dialog);
    this.#panelButton.ariaExpanded = String(isOpen);
  }

  /** @param {Photo} photo */
  #renderTitle(photo) {
    this.#dialog.ariaLabel = getFileName(photo);
    this.#title.textContent = formatCaptureDate(photo);
    this.#subtitle.textContent = getFileName(photo);
  }

  /**
   * @param {Photo} photo
   * @param {HTMLImageElement} image
   */
  #render(photo, image) {
    this.#renderTitle(photo);
    image.alt = getFileName(photo);
    this.#exportButton.hidden = false;
    this.#panelButton.hidden = false;
    this.#playButton.hidden = !photo.is_video;
    this.#playButton.textContent = `Play from ${formatTimestamp(this.#timestamp ?? 0)}`;
    const rows = this.#panel.render(photo);
    const annotations = this.#facesInFrame.map((face) => ({
      box: face.box,
      title: face.name ?? "Unknown",
      labels: face.name ? [face.name, face.name.split(" ")[0]] : [],
      isIdentified: face.name !== null,
      onClick: () => {
        this.#setPanelOpen(true);
        rows.get(face.id)?.focus();
      },
    }));
    this.#overlay.render(image, photo, annotations);
  }

  #startMarking() {
    this.#resetZoom();
    this.#boxSelector.start();
  }

  /** @param {Box} relativeBox In fractions of the image's width and height. */
  async #addFace([x0, y0, x1, y1]) {
    if (!this.#photo) return;
    const { id, width, height } = this.#photo;
    const box = [x0 * width, y0 * height, x1 * width, y1 * height];
    /** @type {LibraryFace} */
    const face = await callApi("POST", `/api/library/photos/${id}/faces`, { json: { box } });
    await this.reloadPhoto();
    const change = await showSelectionNameDialog({ faces: [face.id] }, face.id, face.name ?? "");
    reportChange(change ?? { message: "The face is marked." });
  }

  async #playVideo() {
    const { url } = await callApi("GET", `/api/library/photos/${this.#photoId}/link`, {
      signal: this.#photoScope.signal,
    });
    const src = `${url}#t=${this.#timestamp ?? 0}`;
    const video = createElement("video", { src, controls: true, autoplay: true, playsInline: true });
    const handleUnsupportedVideo = () => {
      if (!video.isConnected) return;
      setChildren(this.#media, this.#overlay.node);
      showNotification("This browser cannot play the video. Open its file in a player.");
    };
    video.onerror = handleUnsupportedVideo;
    video.onloadedmetadata = () => {
      if (video.videoWidth === 0) handleUnsupportedVideo();
    };
    setChildren(this.#media, video);
  }
}

/**
 * @param {number} photoId
 * @param {number | null} timestamp The position in a video, in seconds.
 */
export function openPhoto(photoId, timestamp) {
  openOverlay({ photo: photoId, moment: timestamp });
}

/** @param {PhotoGrid} grid The search results that Previous and Next step through. */
export function setPhotoList(grid) {
  photoList = grid;
  viewer?.updateNavigation();
}

/** Open, update or close the viewer to match the URL. */
export async function syncPhotoViewer() {
  const { parameters } = getRoute();
  const photoId = Number(parameters.get("photo"));
  if (!photoId) {
    viewer?.close();
    viewer = undefined;
    return;
  }
  viewer ??= new PhotoViewer();
  await viewer.showPhoto(photoId, parameters.has("moment") ? Number(parameters.get("moment")) : null);
}

addEventListener("datachange", () => viewer?.reloadPhoto());
