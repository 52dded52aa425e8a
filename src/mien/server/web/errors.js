// Errors whose messages are shown to the user. Any other error is a bug in the page.

/** @import { GalleryRecord } from "./types.js" */

export class UserError extends Error {}

/** The server rejected one request. */
export class ApiError extends UserError {
  /**
   * @param {number} status
   * @param {{ message?: string, face?: GalleryRecord, name_taken?: boolean }} body A 409 has the conflicting `face`.
   */
  constructor(status, body) {
    super(body.message ?? `The server answered ${status}; try again.`);
    this.status = status;
    this.conflictingFace = /** @type {GalleryRecord} */ (body.face);
    this.isNameTaken = Boolean(body.name_taken);
  }
}

/** No request can succeed at present, so batch operations stop. */
export class UnavailableError extends UserError {}

/** The user declined to enter the API key. */
export class LockedError extends UnavailableError {}

/**
 * Return true if `error` only means that a request was superseded.
 * @param {unknown} error
 */
export function isAbortError(error) {
  return error instanceof DOMException && error.name === "AbortError";
}

/**
 * Return a `catch` handler that returns an `ApiError` with `status` and rethrows any other error.
 * @param {number} status
 * @returns {(error: unknown) => ApiError}
 */
export function catchStatus(status) {
  return (error) => {
    if (error instanceof ApiError && error.status === status) return error;
    throw error;
  };
}
