// Reporting changes and undoing them. The server records each change as an action, and restores it as a whole.

import { refreshActiveView } from "./active-view.js";
import { callApi, fetchResponse } from "./api.js";
import { showInformation } from "./dialogs.js";
import { createButton, createElement, createHint, createKeyedList, getElement, isFormDialogOpen } from "./dom.js";
import { formatDateTime } from "./formatting.js";
import { isTargetMatching } from "./keyboard.js";
import { showNotification } from "./notifications.js";

/** @import { RequestOptions } from "./api.js" */
/** @import { Action, Change } from "./types.js" */

/** Undo requests run in order, so that each press of Ctrl+Z reverts one more action. */
let undoQueue = Promise.resolve();

/**
 * Send a request that makes a change. Return the response's body, and the action's id unless nothing changed.
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} options
 */
export async function sendChange(method, path, options) {
  const { headers, body } = await fetchResponse(method, path, options);
  const actionId = headers.get("mien-action") ?? body.action;
  return { body, actionIds: actionId ? [Number(actionId)] : [] };
}

/** @param {number} actionId */
function undoAction(actionId) {
  return callApi("POST", "/api/library/undo", { json: { action: actionId } });
}

/**
 * @param {string} message
 * @param {number[]} actionIds Oldest first.
 * @returns {Change}
 */
export function createChange(message, actionIds) {
  async function undo() {
    for (const actionId of actionIds.toReversed()) await undoAction(actionId);
  }

  return actionIds.length > 0 ? { message, undo } : { message };
}

/**
 * Send a request that makes a change, and return that change with `message`.
 * @param {string} message
 * @param {Parameters<typeof sendChange>} request
 */
export async function applyChange(message, ...request) {
  return createChange(message, (await sendChange(...request)).actionIds);
}

/**
 * Show the notification for `change` and refresh the active view.
 * @param {Change | undefined} change Undefined if the user cancelled.
 */
export function reportChange(change) {
  if (!change) return;
  const { message, undo } = change;
  showNotification(message, undo && (() => enqueueUndo(() => undo().then(() => "Undone."))));
  refreshActiveView();
}

/**
 * Create a button that runs `makeChange` and reports its result.
 * @param {string} text
 * @param {() => Promise<Change | undefined>} makeChange
 * @param {Partial<HTMLButtonElement>} [properties]
 */
export function createChangeButton(text, makeChange, properties) {
  return createButton(text, async () => reportChange(await makeChange()), properties);
}

/** @param {() => Promise<string>} undo Resolves to the message for the user. */
function enqueueUndo(undo) {
  const task = undoQueue
    .then(undo)
    .then(showNotification)
    .finally(() => void refreshActiveView());
  undoQueue = task.catch(() => {}); // the caller handles the rejection of `task`
  return task;
}

/** @returns {Promise<Action[]>} Newest first. */
function fetchActions() {
  return callApi("GET", "/api/library/actions");
}

async function undoLatestAction() {
  const [action] = await fetchActions();
  if (!action) return "There is nothing to undo.";
  await undoAction(action.id);
  return `Undone: ${action.description}.`;
}

async function showHistory() {
  const list = createElement("ol", { className: "history", tabIndex: -1 });
  const hint = createHint("");
  const renderActions = createKeyedList(list, createActionRow, (action) => action.id);

  /** @param {Action} action */
  function createActionRow({ id, description, time }) {
    const undoButton = createButton("Undo", async () => {
      await enqueueUndo(() => undoAction(id).then(() => `Undone: ${description}.`));
      await loadActions();
    });
    const text = createElement("div", {}, description, time && createHint(formatDateTime(time)));
    return { node: createElement("li", { tabIndex: -1 }, text, undoButton) };
  }

  async function loadActions() {
    const rows = renderActions(await fetchActions());
    hint.textContent = rows.length > 0 ? "Ctrl+Z undoes the latest, on any view." : "There is nothing to undo.";
  }

  await loadActions();
  await showInformation("History", [hint, list]);
}

getElement("history-button").onclick = showHistory;
addEventListener("keydown", (event) => {
  const isUndoKey =
    event.key.toLowerCase() === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.repeat;
  if (!isUndoKey || isFormDialogOpen() || isTargetMatching(event, "input:not([type=checkbox]), textarea")) return;
  event.preventDefault();
  // The notification's change may consist of several actions.
  const undoButton = document.getElementById("undo");
  if (undoButton && !undoButton.ariaBusy) undoButton.click();
  else enqueueUndo(undoLatestAction).then();
});
