// What the grid and the viewer share: the text, images and download of a library file.

import { buildUrl, callApi } from "./api.js";
import { createLabeledIconButton, startDownload } from "./dom.js";

/** @import { Query } from "./api.js" */
/** @import { Photo } from "./types.js" */

export const TILE_SIZE_PIXELS = 560;

/**
 * Format `seconds` as m:ss, or as hh:mm:ss from one hour.
 * @param {number} seconds
 */
export function formatTimestamp(seconds) {
  return new Date(1000 * seconds)
    .toISOString()
    .slice(11, 19)
    .replace(/^00:0?/, "");
}

/** @param {Photo} photo */
export function formatCaptureDate({ taken, is_date_guessed }) {
  const date = new Date(taken).toLocaleDateString(undefined, { dateStyle: "long" });
  return is_date_guessed ? `${date} (guessed)` : date;
}

/** @param {Photo} photo */
export function getFileName({ path }) {
  return path.replace(/^.*[\\/]/s, "");
}

/**
 * Return the position to show in a video, in seconds, or null for an image.
 * @param {Photo} photo
 */
export function getTimestamp(photo) {
  return photo.is_video ? (photo.moment ?? photo.faces[0]?.moment ?? 0) : null;
}

/**
 * Return the URL of the file `photoId` as an image, of at most `maxSide` pixels.
 * @param {number} photoId
 * @param {number | null} timestamp The position in a video, in seconds.
 * @param {number} maxSide
 */
export function buildPhotoUrl(photoId, timestamp, maxSide) {
  return buildUrl(`/api/library/photos/${photoId}/picture`, { max_side: maxSide, moment: timestamp ?? 0 });
}

/**
 * Create a button that downloads the originals of the search `getQuery()` as a ZIP file.
 * @param {() => Query} getQuery
 */
export function createExportButton(getQuery) {
  return createLabeledIconButton("download", "Download ZIP", async () => {
    const { url } = await callApi("GET", "/api/library/export/link", { query: getQuery() });
    startDownload(url);
  });
}
