// Single-key shortcuts for buttons.

import { createButton, createElement, isDialogOpen, isVisible } from "./dom.js";

/**
 * Create a button that displays its shortcut `key`. The key works inside a scope given to `registerShortcuts`.
 * @param {string} text
 * @param {string} key
 * @param {() => unknown} action
 * @param {Partial<HTMLButtonElement>} properties
 */
export function createShortcutButton(text, key, action, properties = {}) {
  const content = [createElement("span", {}, text), createElement("kbd", { ariaHidden: "true" }, key)];
  return createButton(content, action, { ariaKeyShortcuts: key, ...properties });
}

/**
 * Return true if the target of `event` matches `selector`.
 * @param {Event} event
 * @param {string} selector
 */
export function isTargetMatching(event, selector) {
  return event.target instanceof Element && event.target.matches(selector);
}

/**
 * Return true if `event` has no modifier key and is not input to a form field.
 * @param {KeyboardEvent} event
 */
export function isShortcutEvent(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  return !hasModifier && !isTargetMatching(event, "input:not([type=checkbox]), textarea, select");
}

/**
 * Call `listener` for each shortcut key pressed while `element` is visible and no dialog is open.
 * @param {HTMLElement} element
 * @param {(event: KeyboardEvent) => void} listener
 */
export function addShortcutListener(element, listener) {
  addEventListener("keydown", (event) => {
    if (isVisible(element) && !isDialogOpen() && isShortcutEvent(event)) listener(event);
  });
}

/**
 * While `element` is visible, make each shortcut key click its visible button inside `getScope()`.
 * @param {HTMLElement} element
 * @param {() => HTMLElement | undefined} getScope
 */
export function registerShortcuts(element, getScope = () => element) {
  addShortcutListener(element, (event) => {
    if (event.repeat) return;
    const buttons = [...(getScope()?.querySelectorAll("button") ?? [])];
    const target = buttons.find((button) => button.ariaKeyShortcuts === event.key.toUpperCase() && isVisible(button));
    if (!target) return;
    event.preventDefault();
    target.click();
  });
}
