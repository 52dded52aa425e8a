// Loading and cropping images for display.

import { buildUrl, callApi, RequestScope } from "./api.js";
import { createElement, setChildren } from "./dom.js";
import { isAbortError, UnavailableError, UserError } from "./errors.js";

/** @import { Query } from "./api.js" */
/** @import { Box, Face } from "./types.js" */

const CROP_SIZE_PIXELS = 176;
const CROP_SCALE = 1.5;
export const DISPLAY_SIZE_PIXELS = 2048;
/** The query parameters for an image that is only displayed. */
export const DISPLAY_QUERY = { max_side: DISPLAY_SIZE_PIXELS };
/** A browser opens six connections to a server. The others stay free for the viewer, the video and changes. */
const MAX_LAZY_REQUESTS = 3;
const MAX_CACHE_BYTES = 64e6;

/** @type {Map<string, Blob>} By URL, oldest first. The server forbids HTTP caching, so that no face reaches a disk. */
const imageCache = new Map();
let cacheBytes = 0;
let lazyRequestCount = 0;
/** @type {(() => void)[]} Each function resumes a lazy image that waits for a connection. */
const lazyRequestQueue = [];
/** @type {WeakMap<Element, (isNearViewport: boolean) => void>} */
const lazyLoaders = new WeakMap();
const viewportObserver = new IntersectionObserver(
  (entries) => {
    for (const entry of entries) lazyLoaders.get(entry.target)?.(entry.isIntersecting);
  },
  { rootMargin: "400px" },
);

export function clearImageCache() {
  imageCache.clear();
  cacheBytes = 0;
}

/**
 * @param {string} url
 * @param {Blob} blob
 */
function cacheImage(url, blob) {
  if (imageCache.has(url)) return;
  imageCache.set(url, blob);
  cacheBytes += blob.size;
  for (const [oldestUrl, { size }] of imageCache) {
    if (cacheBytes <= MAX_CACHE_BYTES) break;
    imageCache.delete(oldestUrl);
    cacheBytes -= size;
  }
}

/**
 * @param {Blob} blob
 * @param {string} alt
 */
export async function decodeImage(blob, alt) {
  const image = createElement("img", { src: URL.createObjectURL(blob), alt });
  try {
    await image.decode();
  } catch {
    throw new UserError("The browser cannot decode the image.");
  } finally {
    URL.revokeObjectURL(image.src);
  }
  return image;
}

/**
 * Return `file` as the server decodes it. Browsers lack some formats, and orient others differently.
 * @param {File} file
 */
export async function loadPreview(file) {
  const blob = await callApi("POST", "/api/convert", { query: DISPLAY_QUERY, form: { image: file } });
  return decodeImage(blob, file.name);
}

/**
 * Draw the square around `box` on a new canvas.
 * @param {HTMLImageElement} image The original image or a downscaled copy.
 * @param {number} originalWidth The width of the image in whose pixels `box` is given.
 * @param {Box} box
 */
export function cropFace(image, originalWidth, box) {
  const [x0, y0, x1, y1] = box.map((coordinate) => (coordinate * image.naturalWidth) / originalWidth);
  const canvas = createElement("canvas", { className: "face-crop", width: CROP_SIZE_PIXELS, height: CROP_SIZE_PIXELS });
  const size = CROP_SCALE * Math.max(x1 - x0, y1 - y0);
  const left = (x0 + x1 - size) / 2;
  const top = (y0 + y1 - size) / 2;
  canvas.getContext("2d")?.drawImage(image, left, top, size, size, 0, 0, CROP_SIZE_PIXELS, CROP_SIZE_PIXELS);
  return canvas;
}

/**
 * Fetch the image at `path`, through the cache unless `isMutable` is set.
 * @param {string} path
 * @param {{ query?: Query, isMutable?: boolean, signal?: AbortSignal }} options
 */
export async function loadImage(path, { query, isMutable = false, signal } = {}) {
  const url = buildUrl(path, query);
  const blob = imageCache.get(url) ?? (await callApi("GET", url, { signal }));
  if (!isMutable) cacheImage(url, blob);
  const image = await decodeImage(blob, "");
  signal?.throwIfAborted();
  return image;
}

/**
 * Return the image at `url` if it is in the cache.
 * @param {string} url
 */
export async function loadCachedImage(url) {
  return imageCache.has(url) ? loadImage(url) : undefined;
}

/**
 * Call `loadImage` once fewer than `MAX_LAZY_REQUESTS` other calls are running. A cached image does not wait.
 * @type {typeof loadImage}
 */
async function loadImageInTurn(path, options) {
  if (imageCache.has(buildUrl(path, options?.query))) return loadImage(path, options);
  if (lazyRequestCount < MAX_LAZY_REQUESTS) lazyRequestCount++;
  else await new Promise((resolve) => lazyRequestQueue.push(() => resolve(undefined)));
  try {
    return await loadImage(path, options);
  } finally {
    const resumeNext = lazyRequestQueue.shift();
    if (resumeNext) resumeNext();
    else lazyRequestCount--;
  }
}

/** Load the lazy images again that failed while the server was unavailable. */
export function retryFailedImages() {
  for (const container of document.querySelectorAll(".load-failed.retryable")) {
    viewportObserver.unobserve(container);
    viewportObserver.observe(container);
  }
}

/**
 * Create an element that loads the image at `path` while it is near the viewport. Scrolling past aborts the request.
 * @param {string} className
 * @param {string} path
 * @param {{ query?: Query, isMutable?: boolean }} [options]
 */
export function createLazyImage(className, path, options) {
  const container = createElement("span", { className });
  const scope = new RequestScope();
  lazyLoaders.set(container, async (isNearViewport) => {
    const signal = scope.restart();
    if (!isNearViewport) return;
    try {
      setChildren(container, await loadImageInTurn(path, { ...options, signal }));
      viewportObserver.unobserve(container);
      container.classList.remove("load-failed");
      container.removeAttribute("title");
    } catch (error) {
      if (isAbortError(error)) return;
      container.classList.add("load-failed");
      container.classList.toggle("retryable", error instanceof UnavailableError);
      container.title = /** @type {Error} */ (error).message;
    }
  });
  viewportObserver.observe(container);
  return container;
}

/**
 * Create the stored crop of the gallery record `id`.
 * @param {string} id
 * @param {"faces" | "rejections"} collection
 */
export function createGalleryCrop(id, collection = "faces") {
  return createLazyImage("face-crop stored", `/api/${collection}/${id}/crop`);
}

/** @param {number} faceId A face in the library, or a visit. */
export function createFacePortrait(faceId) {
  return createLazyImage("face-crop", `/api/library/faces/${faceId}/portrait`);
}

/**
 * Create the portrait of the person `name`. If they have none, it shows their initial.
 * @param {string} name
 */
export function createPersonPortrait(name) {
  const portrait = createLazyImage("face-crop", "/api/people/portrait", { query: { name }, isMutable: true });
  portrait.dataset.initial = [...name][0];
  return portrait;
}

/**
 * @param {HTMLElement} image
 * @param {string} caption
 */
export function createFigure(image, caption) {
  return createElement("figure", {}, image, createElement("figcaption", {}, caption));
}

/**
 * Create the list of quality problems of `face`, or return undefined if it has none.
 * @param {Face} face
 */
export function createQualityWarning(face) {
  if (face.problems.length === 0) return undefined;
  return createElement("p", { className: "quality-warning" }, `Hard to recognise: ${face.problems.join(", ")}`);
}
