// The notification at the edge of the window. A new notification replaces the previous one.

import {
  createButton,
  createElement,
  createRow,
  getElement,
  getFocusedElement,
  isDialogOpen,
  isOverlapping,
  isVisible,
  preserveFocus,
  setChildren,
} from "./dom.js";
import { isAbortError, UserError } from "./errors.js";

/** @import { Children } from "./types.js" */

const AUTO_DISMISS_MILLISECONDS = 7000;
const UNDO_DISMISS_MILLISECONDS = 20000;
const MAX_AUTO_DISMISS_LENGTH = 100;
const statusArea = getElement("status-area");
const container = getElement("notification");
let dismissTimer = 0;
/** @type {(Element | null)[]} The element that had the focus before the notification, and its focusable ancestor. */
let focusFallbacks = [];

/** Move the status area into the topmost full-screen or information dialog, because a modal makes the rest inert. */
export function attachStatusArea() {
  const dialogs = document.querySelectorAll("dialog[open]:not(:has(form))");
  const parent = dialogs[dialogs.length - 1] ?? document.body;
  if (statusArea.parentElement !== parent) parent.append(statusArea);
}

/** Move the status area to the other edge of the window if it covers the focused control. */
function avoidFocusedElement() {
  const focusedElement = getFocusedElement();
  if (!focusedElement.matches("a, button, input, select") || statusArea.contains(focusedElement)) return;
  const focusedRect = focusedElement.getBoundingClientRect();
  if ([...statusArea.children].some((child) => isOverlapping(child.getBoundingClientRect(), focusedRect))) {
    statusArea.classList.toggle("at-top");
  }
}

/** @param {...Children} children */
function renderNotification(...children) {
  const getFallback = () => focusFallbacks.find((element) => element && isVisible(element));
  preserveFocus(container, getFallback, () => setChildren(container, ...children));
}

/** Dismiss the notification, unless the user is about to press one of its buttons. */
function expireNotification() {
  if (container.matches(":hover, :focus-within"))
    dismissTimer = setTimeout(expireNotification, AUTO_DISMISS_MILLISECONDS);
  else dismissNotification();
}

function dismissNotification() {
  renderNotification();
  statusArea.classList.remove("at-top");
}

/**
 * Show `message`. A long one stays until it is closed.
 * @param {string} message
 * @param {() => Promise<unknown>} [undo] Offered as a button.
 */
export function showNotification(message, undo) {
  const focusedElement = getFocusedElement();
  if (!container.contains(focusedElement)) focusFallbacks = [focusedElement, focusedElement.closest("[tabindex]")];
  const undoButton = undo && createButton("Undo", undo, { id: "undo" });
  renderNotification(
    createElement("p", {}, message),
    createRow(undoButton, createButton("Close", dismissNotification)),
  );
  avoidFocusedElement();
  clearTimeout(dismissTimer);
  if (message.length <= MAX_AUTO_DISMISS_LENGTH) {
    dismissTimer = setTimeout(expireNotification, undo ? UNDO_DISMISS_MILLISECONDS : AUTO_DISMISS_MILLISECONDS);
  }
}

addEventListener("unhandledrejection", (event) => {
  if (isAbortError(event.reason)) event.preventDefault();
  if (!(event.reason instanceof UserError)) return;
  event.preventDefault();
  showNotification(event.reason.message);
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !isDialogOpen() && !document.getElementById("undo")) dismissNotification();
});

// The browser scrolls to an element after it has focused it.
addEventListener("focusin", () => requestAnimationFrame(avoidFocusedElement));
new ResizeObserver(avoidFocusedElement).observe(statusArea);
