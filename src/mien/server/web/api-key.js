// The API key. It arrives in the URL fragment, which browsers never send, and is stored once the server accepts it.

import { showDialog } from "./dialogs.js";
import { createField, createHint } from "./dom.js";
import { UserError } from "./errors.js";
import { showNotification } from "./notifications.js";

const STORAGE_KEY = "mien-key";
const KEY_INPUT_ID = "key-input";
let wasUrlKeyRejected = false;
/** @type {Promise<boolean | undefined> | undefined} */
let pendingPrompt;

/**
 * Return the authentication header for `key`. A key that is not printable ASCII is sent as an empty string.
 * @param {string} key
 */
export function buildAuthHeaders(key = localStorage.getItem(STORAGE_KEY) ?? "") {
  return { "x-api-key": /^[!-~]+$/.test(key) ? key : "" };
}

/** @param {string} url */
function parseKeyFromUrl(url) {
  return new URLSearchParams(url.match(/#(key=\S+)/)?.[1]).get("key");
}

/**
 * Store `key` and return true if the server accepts it.
 * @param {string} key
 */
async function storeKeyIfValid(key) {
  const response = await fetch("/api/faces?limit=1", { headers: buildAuthHeaders(key) }).catch(() => undefined);
  // A reverse proxy answers 502 to any key while the server is down.
  if (!response || response.status >= 500) {
    throw new UserError("The server does not answer, so the key cannot be checked; try again.");
  }
  const isValid = response.status !== 401;
  if (isValid) localStorage.setItem(STORAGE_KEY, key);
  return isValid;
}

export function hasKeyInUrl() {
  return Boolean(parseKeyFromUrl(location.hash));
}

/** Store the key in the URL fragment, if there is one, and remove it from the address bar. */
export async function consumeKeyFromUrl() {
  const key = parseKeyFromUrl(location.hash);
  if (!key) return;
  wasUrlKeyRejected = !(await storeKeyIfValid(key));
  history.replaceState(null, "", location.pathname);
  if (!wasUrlKeyRejected) closeKeyDialog();
  if (wasUrlKeyRejected && localStorage.getItem(STORAGE_KEY)) {
    showNotification("The key in this link was refused, so the page kept the one that it had.");
  }
}

/** Resolve to true if there is a new key: from the user, a link or another tab. Concurrent callers share one dialog. */
export function promptForKey() {
  const rejectedKey = localStorage.getItem(STORAGE_KEY);
  pendingPrompt ??= showKeyDialog()
    .then((isAccepted) => isAccepted || localStorage.getItem(STORAGE_KEY) !== rejectedKey)
    .finally(() => {
      pendingPrompt = undefined;
    });
  return pendingPrompt;
}

function closeKeyDialog() {
  document.getElementById(KEY_INPUT_ID)?.closest("dialog")?.close();
}

function showKeyDialog() {
  const { input, label } = createField("Key or link", { id: KEY_INPUT_ID, type: "password", autofocus: true });
  const wasKeyRejected = wasUrlKeyRejected || Boolean(localStorage.getItem(STORAGE_KEY));
  const keyDescription = wasUrlKeyRejected ? "The key in this link" : "The key that this browser had";
  const body = [
    wasKeyRejected && createHint(`${keyDescription} was refused; the server has another now.`),
    createHint("Paste the link that “mien serve” printed, or the key alone."),
    label,
  ];
  return showDialog({ title: "This server needs its key", body, confirmLabel: "Unlock" }, async () => {
    if (!(await storeKeyIfValid(parseKeyFromUrl(input.value) ?? input.value.trim()))) {
      throw new UserError("That key was refused; use the link that “mien serve” printed last.");
    }
    wasUrlKeyRejected = false;
    return true;
  });
}

// Another tab stored a key.
addEventListener("storage", closeKeyDialog);
