// Modal dialogs and progress bars.

import { createButton, createElement, createErrorMessage, createRow, getFocusedElement, setChildren } from "./dom.js";
import { attachStatusArea } from "./notifications.js";

/** @import { Change, Child, DialogContext } from "./types.js" */

/**
 * @typedef {object} DialogOptions
 * @property {string} title
 * @property {Child[]} [body]
 * @property {string} confirmLabel
 * @property {{ label: string, action: () => Promise<Change | undefined> }[]} [alternatives] Further buttons, each of
 *   which runs its own action instead.
 * @property {boolean} [isDestructive] Style the confirm button as dangerous, and focus Cancel.
 */

/**
 * Show a dialog until `action` succeeds or the user cancels. The body is disabled while `action` runs. If `action`
 * throws, the dialog shows the error; if it returns a falsy value, the dialog returns to the form.
 *
 * A result that arrives after Cancel is reverted if it has `undo`. Otherwise it is returned, because it took effect.
 * @template Result
 * @param {DialogOptions} options
 * @param {(context: DialogContext) => Promise<Result | false | undefined>} action
 * @returns {Promise<Result | undefined>} The result of the action that ran, or undefined if the user cancelled.
 */
export async function showDialog(options, action) {
  const { title, body = [], confirmLabel, alternatives = [], isDestructive = false } = options;
  const abortController = new AbortController();
  const { signal } = abortController;
  const fieldset = createElement("fieldset", {}, body);
  const statusElement = createElement("div");
  const submitProperties = { className: isDestructive ? "danger" : "primary", autofocus: !isDestructive };
  const submitButton = createElement("button", submitProperties, confirmLabel);
  const cancelButton = createButton("Cancel", () => dialog.close(), { autofocus: isDestructive });
  const alternativeButtons = alternatives.map((alternative) =>
    createButton(alternative.label, () => startAction(/** @type {typeof action} */ (alternative.action))),
  );
  const alternativeRow =
    alternatives.length > 0 && createElement("div", { className: "row alternatives" }, alternativeButtons);
  const buttonRow = createRow(alternativeRow, cancelButton, submitButton);
  const form = createElement("form", {}, createElement("h2", {}, title), fieldset, statusElement, buttonRow);
  /** @type {HTMLDialogElement} */
  const dialog = createElement("dialog", { className: "card", ariaLabel: title }, form);
  /** @type {Promise<void> | undefined} */
  let pendingAction;
  /** @type {Result | undefined} */
  let result;

  /** @param {typeof action} selectedAction */
  async function runAction(selectedAction) {
    const previouslyFocused = getFocusedElement();
    submitButton.focus();
    submitButton.ariaBusy = "true";
    fieldset.disabled = true;
    setChildren(statusElement);
    try {
      result = (await selectedAction({ signal, statusElement })) || undefined;
    } catch (error) {
      setChildren(statusElement, createErrorMessage(error));
    }
    submitButton.ariaBusy = null;
    fieldset.disabled = false;
    if (result) dialog.close();
    else previouslyFocused.focus();
  }

  /** @param {typeof action} selectedAction */
  function startAction(selectedAction) {
    if (!submitButton.ariaBusy) pendingAction = runAction(selectedAction);
  }

  // The second click of the double click that opened the dialog must not confirm it.
  submitButton.onclick = (event) => event.detail <= 1;
  form.onsubmit = (event) => {
    event.preventDefault();
    startAction(action);
  };
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
  if (!result) abortController.abort();
  dialog.remove();
  await pendingAction;
  const undo = /** @type {Partial<Change> | undefined} */ (result)?.undo;
  if (!signal.aborted || !undo) return result;
  await undo();
  return undefined;
}

/**
 * Show a dialog and return true if the user confirms it.
 * @param {DialogOptions} options
 */
export async function showConfirmation(options) {
  return Boolean(await showDialog(options, async () => true));
}

/**
 * Show `body` in a dialog until the user closes it.
 * @param {string} title
 * @param {Child[]} body
 */
export async function showInformation(title, body) {
  const closeButton = createButton("Close", () => dialog.close());
  const header = createElement("div", { className: "row header-row" }, createElement("h2", {}, title), closeButton);
  /** @type {HTMLDialogElement} */
  const dialog = createElement("dialog", { className: "card information", ariaLabel: title }, header, body);
  document.body.append(dialog);
  dialog.showModal();
  attachStatusArea();
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
  attachStatusArea();
  dialog.remove();
}

/**
 * Await `processItem` for each of `items`, showing "`label` 3 of 45" in `statusElement`. The Stop button or `signal`
 * ends the loop after the current item, so the caller knows exactly which items were processed.
 * @template Item
 * @param {{ statusElement: HTMLElement, label: string, signal?: AbortSignal }} options
 * @param {Item[]} items
 * @param {(item: Item) => Promise<void>} processItem
 * @returns {Promise<number>} The number of processed items.
 */
export async function runWithProgress({ statusElement, label, signal }, items, processItem) {
  const statusText = createElement("span");
  const progressBar = createElement("progress", { max: items.length, ariaLabel: label });
  let isStopped = false;
  const stopButton = createButton("Stop", () => {
    isStopped = true;
    statusText.textContent = "Stopping…";
  });
  const container = createElement("div", { className: "progress" }, statusText, progressBar, stopButton);
  if (items.length > 1) statusElement.append(container);
  let processedCount = 0;
  try {
    while (processedCount < items.length && !isStopped && !signal?.aborted) {
      statusText.textContent = `${label} ${processedCount + 1} of ${items.length}`;
      progressBar.value = processedCount;
      await processItem(items[processedCount]);
      processedCount++;
    }
  } finally {
    container.remove();
  }
  return processedCount;
}
