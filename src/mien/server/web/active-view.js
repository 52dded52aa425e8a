// Refreshing the active view: on demand, and whenever the server's data changes. A failure shows the error banner.

import { callApi, POLL_TIMEOUT_SECONDS, RequestScope } from "./api.js";
import { createButton, createErrorMessage, getElement, setChildren } from "./dom.js";
import { isAbortError, LockedError, UserError } from "./errors.js";
import { clearImageCache, retryFailedImages } from "./images.js";
import { updateLibraryStatus } from "./library-status.js";
import { getRoute } from "./route.js";

/** @import { LibraryStatus, Revision, View } from "./types.js" */

const POLL_INTERVAL_MILLISECONDS = 2000;

const errorBanner = getElement("error-banner");
const viewScope = new RequestScope();
/** @type {View | undefined} */
let activeView;
/** @type {string | undefined} The revision that the view shows. Undefined if it must be refreshed in any case. */
let displayedRevision;
let cachedImagesRevision = "";
let pendingRefreshCount = 0;
let isLocked = false;

/** @param {View} view */
export function setActiveView(view) {
  activeView = view;
  return refreshActiveView();
}

/**
 * Return a value that changes whenever the data of `view` does.
 * @param {View} view
 * @param {AbortSignal} signal
 */
async function fetchRevision(view, signal) {
  /** @type {[Revision, LibraryStatus]} */
  const [revision, status] = await Promise.all([
    callApi("GET", "/api/revision", { signal, timeoutSeconds: POLL_TIMEOUT_SECONDS }),
    updateLibraryStatus(signal),
  ]);
  // A file may have been edited, or an id reused.
  const libraryRevision = `${revision.library} ${status.revision}`;
  if (libraryRevision !== cachedImagesRevision) clearImageCache();
  cachedImagesRevision = libraryRevision;
  return view.ignoresLibrary ? revision.gallery : `${revision.gallery} ${libraryRevision} ${status.state}`;
}

/** Reload the active view, and abort its earlier requests. The `datachange` event does the same for the viewer. */
export async function refreshActiveView() {
  const view = activeView;
  if (!view) return;
  const signal = viewScope.restart();
  pendingRefreshCount++;
  await runWithErrorBanner(async () => {
    const revision = await fetchRevision(view, signal);
    if (revision !== displayedRevision) dispatchEvent(new Event("datachange"));
    displayedRevision = revision;
    await view.refresh(getRoute().parameters, signal);
    setChildren(errorBanner);
    retryFailedImages();
    isLocked = false;
  }).finally(() => pendingRefreshCount--);
}

/**
 * Run `task`. On a `UserError`, keep the view's content and show the message, until a refresh succeeds.
 * @param {() => Promise<unknown>} task
 */
export async function runWithErrorBanner(task) {
  try {
    await task();
  } catch (error) {
    if (isAbortError(error)) return;
    if (!(error instanceof UserError)) throw error;
    displayedRevision = undefined;
    isLocked = error instanceof LockedError;
    activeView?.markOutdated?.();
    if (errorBanner.firstChild?.textContent === error.message) return;
    const retryButton = createButton(isLocked ? "Enter the key" : "Try again", refreshActiveView);
    setChildren(errorBanner, createErrorMessage(error), retryButton);
  }
}

async function checkForChanges() {
  const view = activeView;
  // A request from a locked page would prompt for the key again.
  if (!view || document.hidden || isLocked || pendingRefreshCount > 0) return;
  const { signal } = viewScope;
  await runWithErrorBanner(async () => {
    const [revision, isOutdated] = await Promise.all([fetchRevision(view, signal), view.poll?.(signal)]);
    if (isOutdated || revision !== displayedRevision) await refreshActiveView();
  });
}

function pollServer() {
  checkForChanges().finally(() => {
    setTimeout(pollServer, activeView?.pollIntervalMilliseconds ?? POLL_INTERVAL_MILLISECONDS);
  });
}

document.addEventListener("visibilitychange", checkForChanges);
addEventListener("online", checkForChanges);
addEventListener("storage", refreshActiveView); // another tab stored a new key
pollServer();
