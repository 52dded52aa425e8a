// The progress of background indexing and tagging, and the buttons that start them.

import { callApi, POLL_TIMEOUT_SECONDS } from "./api.js";
import { showDialog } from "./dialogs.js";
import { createButton, createCheckbox, createHint, getElement } from "./dom.js";
import { formatCount } from "./formatting.js";
import { showNotification } from "./notifications.js";

/** @import { LibraryStatus } from "./types.js" */

const statusBar = getElement("library-status");
const statusText = getElement("library-status-text");
const progressBar = /** @type {HTMLProgressElement} */ (getElement("library-progress"));
/** @type {((status: LibraryStatus) => string) | undefined} Describes the result of a task that the user started. */
let describeResult;
/** @type {LibraryStatus | undefined} */
let latestStatus;

/** @param {LibraryStatus} status */
function describeProgress({ state, done, total }) {
  if (state === "tagging") return "Writing tags…";
  return total > 0 ? `Indexing ${done.toLocaleString()} of ${formatCount(total, "file")}` : "Looking for new files…";
}

/** @param {LibraryStatus} status */
function describeIndexResult({ last_index: summary }) {
  if (!summary) return "The library is up to date.";
  const skippedCount = Object.values(summary.skipped).reduce((sum, count) => sum + count, 0);
  const counts = Object.entries({
    read: summary.read,
    moved: summary.moved,
    removed: summary.removed,
    unreadable: summary.unreadable,
    skipped: skippedCount - summary.unreadable,
  });
  const parts = counts.filter(([, count]) => count > 0).map(([kind, count]) => `${formatCount(count, "file")} ${kind}`);
  if (parts.length === 0) return "The library is up to date.";
  const logHint = summary.unreadable > 0 ? " The server's log names each unreadable file." : "";
  return `The library is up to date: ${parts.join(", ")}.${logHint}`;
}

/** @param {LibraryStatus} status */
function describeTagResult({ last_tag: summary }) {
  const { written = 0, unchanged = 0, failed = 0 } = summary ?? {};
  const failures = failed > 0 ? ` ${failed} failed; the server's log says why.` : "";
  return `Wrote ${formatCount(written, "sidecar")}; ${unchanged} needed no change.${failures}`;
}

/** @param {LibraryStatus} status */
function renderStatus(status) {
  latestStatus = status;
  const isIdle = status.state === "idle";
  statusBar.hidden = isIdle && !status.error;
  statusText.textContent = isIdle ? status.error : describeProgress(status);
  statusText.classList.toggle("error", isIdle);
  progressBar.hidden = isIdle;
  if (status.total > 0) progressBar.value = status.done / status.total;
  else progressBar.removeAttribute("value");
  if (!isIdle || !describeResult) return;
  showNotification(status.error ?? describeResult(status));
  describeResult = undefined;
}

/**
 * Fetch, show and return the status.
 * @param {AbortSignal} signal
 */
export async function updateLibraryStatus(signal) {
  const expectedDescriber = describeResult;
  /** @type {LibraryStatus} */
  const status = await callApi("GET", "/api/library/status", { signal, timeoutSeconds: POLL_TIMEOUT_SECONDS });
  // A task that started during the request is not in this status yet.
  if (describeResult === expectedDescriber) renderStatus(status);
  return status;
}

/** Return the directories that the library keeps current, and whether they are being indexed, as last fetched. */
export function getLibraryState() {
  return { directories: latestStatus?.directories ?? [], isIndexing: latestStatus?.state === "indexing" };
}

/**
 * @param {"rescan" | "tag"} task
 * @param {(status: LibraryStatus) => string} describeTaskResult
 * @param {object} [json]
 */
async function startTask(task, describeTaskResult, json) {
  const status = await callApi("POST", `/api/library/${task}`, { json });
  describeResult = describeTaskResult;
  renderStatus(status);
  return true;
}

function showTagDialog() {
  const lightroomCheckbox = createCheckbox("Name the sidecars as Lightroom expects: NAME.xmp");
  const explanation =
    "The names go into an XMP sidecar beside each file, where digiKam and Immich read them. The files are not changed.";
  const body = [createHint(explanation), lightroomCheckbox.label];
  return showDialog({ title: "Write the names as tags?", body, confirmLabel: "Write tags" }, () =>
    startTask("tag", describeTagResult, { lightroom: lightroomCheckbox.input.checked }),
  );
}

export function createLibraryButtons() {
  return [
    createButton("Rescan", () => startTask("rescan", describeIndexResult)),
    createButton("Write tags…", showTagDialog),
  ];
}
