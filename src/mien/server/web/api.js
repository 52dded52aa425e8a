// The HTTP client.

import { buildAuthHeaders, promptForKey } from "./api-key.js";
import { ApiError, LockedError, UnavailableError, UserError } from "./errors.js";

/** @typedef {Record<string, unknown>} Query An array repeats its parameter; null and undefined are left out. */

/**
 * @typedef {object} RequestOptions
 * @property {Query} [query]
 * @property {Record<string, unknown>} [form]
 * @property {unknown} [json]
 * @property {number} [timeoutSeconds] Applies to GET only, because any other request may still take effect.
 * @property {AbortSignal} [signal] Once it is aborted, the request rejects, so a stale response is never used.
 */

/** The largest `limit` that the server accepts. */
export const MAX_PAGE_SIZE = 1000;
/** For requests that the server answers at once. A connection that is lost without a reset never fails by itself. */
export const POLL_TIMEOUT_SECONDS = 10;
const DEFAULT_TIMEOUT_SECONDS = 120;
const MAX_RETRIES = 3;
const UNAVAILABLE_STATUSES = [502, 503, 504];

/** The requests for one purpose, of which only the latest matter. */
export class RequestScope {
  #controller = new AbortController();

  get signal() {
    return this.#controller.signal;
  }

  /** Abort the requests so far, and return the signal for the next ones. */
  restart() {
    this.#controller.abort();
    this.#controller = new AbortController();
    return this.signal;
  }
}

/** @param {number} seconds */
export function sleep(seconds) {
  return new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
}

/**
 * Return the error for a failed `fetch`, which rejects identically for a network failure and an unreadable file.
 * @param {Record<string, unknown>} form
 */
async function diagnoseFetchFailure(form = {}) {
  for (const file of Object.values(form).filter((value) => value instanceof File)) {
    try {
      await file.slice(0, 1).arrayBuffer();
    } catch {
      return new UserError(`${file.name} cannot be read; it may have been moved or changed. Choose it again.`);
    }
  }
  return new UnavailableError("The server does not answer; check the network, and that “mien serve” is still running.");
}

/**
 * @param {string} path
 * @param {Query} query
 */
export function buildUrl(path, query = {}) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    for (const item of [value ?? []].flat()) parameters.append(name, String(item));
  }
  return parameters.size > 0 ? `${path}?${parameters}` : path;
}

/** @param {Record<string, unknown>} form */
function buildFormData(form) {
  const formData = new FormData();
  for (const [name, value] of Object.entries(form)) {
    formData.append(name, value instanceof Blob ? value : String(value));
  }
  return formData;
}

/**
 * Send a request and return the response, whatever its status. Prompt for the key on 401, and retry on 503.
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} options
 */
export async function sendRequest(method, path, options = {}) {
  const { query, form, json, signal, timeoutSeconds = DEFAULT_TIMEOUT_SECONDS } = options;
  const url = buildUrl(path, query);
  const body = form ? buildFormData(form) : JSON.stringify(json);
  for (let attempt = 0; ; attempt++) {
    const headers = new Headers(buildAuthHeaders());
    if (json) headers.set("content-type", "application/json");
    const signals = signal ? [signal] : [];
    if (method === "GET") signals.push(AbortSignal.timeout(1000 * timeoutSeconds));
    const response = await fetch(url, { method, headers, body, signal: AbortSignal.any(signals) }).catch(async () => {
      signal?.throwIfAborted();
      throw await diagnoseFetchFailure(form);
    });
    if (response.status === 401) {
      if (await promptForKey()) continue;
      throw new LockedError("This page is locked until it has the server's key.");
    }
    if (response.status !== 503 || attempt >= MAX_RETRIES) return response;
    await sleep(Number(response.headers.get("retry-after")));
  }
}

/**
 * Send a request and return the response's status, headers and body, as parsed JSON or a `Blob`.
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 * @throws {UserError} With the server's message, if the status is not 2xx.
 */
export async function fetchResponse(method, path, options) {
  const response = await sendRequest(method, path, options);
  const { ok, status, headers } = response;
  const isJson = headers.get("content-type") === "application/json" && status !== 204;
  const body = await (isJson ? response.json() : response.blob()).catch(() => undefined);
  options?.signal?.throwIfAborted();
  if (body === undefined) throw await diagnoseFetchFailure();
  if (ok) return { status, headers, body };
  const error = new ApiError(status, body);
  throw UNAVAILABLE_STATUSES.includes(status) ? new UnavailableError(error.message) : error;
}

/**
 * Send a request and return the response's body, as parsed JSON or a `Blob`.
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 */
export async function callApi(method, path, options) {
  return (await fetchResponse(method, path, options)).body;
}
