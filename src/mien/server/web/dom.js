// DOM construction and focus management. Strings become text nodes only, so a name cannot inject markup.

/** @import { Box, Children } from "./types.js" */

/**
 * Return the element with `id`, which the HTML must contain.
 * @param {string} id
 */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replace the children of `parent` and return it.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...Children} children
 */
export function setChildren(parent, ...children) {
  const nodes = /** @type {(Node | string)[]} */ (children.flat().filter(Boolean));
  parent.replaceChildren(...nodes);
  return parent;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...Children} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  return setChildren(element, ...children);
}

/** @param {Children} content */
export function createHint(content) {
  return createElement("p", { className: "hint" }, content);
}

/** @param {...Children} children */
export function createRow(...children) {
  return createElement("div", { className: "row" }, ...children);
}

/** @param {unknown} error */
export function createErrorMessage(error) {
  const message = error instanceof Error ? error.message : String(error);
  return createElement("p", { className: "error", role: "alert" }, message);
}

/**
 * Create a button that ignores clicks while `action` runs. An error in `action` is shown as a notification.
 *
 * It also ignores the second click of a double click, by which time another button may lie under the pointer.
 * @param {Children} content
 * @param {() => unknown} action
 * @param {Partial<HTMLButtonElement>} properties
 */
export function createButton(content, action, properties = {}) {
  const button = createElement("button", { type: "button", ...properties }, content);
  button.onclick = async (event) => {
    if (button.ariaBusy || event.detail > 1) return;
    button.ariaBusy = "true"; // `disabled` would remove the keyboard focus
    try {
      await action();
    } finally {
      button.ariaBusy = null;
    }
  };
  return button;
}

/** @param {string} name Selects a symbol in index.html. */
export function createIcon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const icon = document.createElementNS(namespace, "svg");
  const reference = document.createElementNS(namespace, "use");
  reference.setAttribute("href", `#icon-${name}`);
  icon.classList.add("icon");
  icon.ariaHidden = "true";
  return setChildren(icon, reference);
}

/**
 * @param {string} iconName
 * @param {string} label
 * @param {() => unknown} onclick
 */
export function createIconButton(iconName, label, onclick) {
  const properties = { className: `icon-button ${iconName}`, ariaLabel: label, title: label, onclick };
  return createElement("button", { type: "button", ...properties }, createIcon(iconName));
}

/**
 * Create a button like `createButton`, with an icon. On a narrow screen it shows only the icon.
 * @param {string} iconName
 * @param {string} label
 * @param {() => unknown} action
 */
export function createLabeledIconButton(iconName, label, action) {
  const content = [createIcon(iconName), createElement("span", {}, label)];
  return createButton(content, action, { className: "labeled-icon", ariaLabel: label });
}

/**
 * Return the children that show `text`, with each span between backticks as code.
 * @param {string} text
 */
export function renderInlineCode(text) {
  return text.split("`").map((part, index) => (index % 2 === 1 ? createElement("code", {}, part) : part));
}

/**
 * @param {string} url
 * @param {string} fileName By default, the name that the server gives.
 */
export function startDownload(url, fileName = "") {
  createElement("a", { href: url, download: fileName }).click();
}

/**
 * Create an input, required by default, inside a label with `labelText`.
 * @param {string} labelText
 * @param {Partial<HTMLInputElement>} properties
 */
export function createField(labelText, properties = {}) {
  const input = createElement("input", { required: true, autocomplete: "off", ...properties });
  return { input, label: createElement("label", {}, labelText, input) };
}

/**
 * Create a checkbox inside a label with `content`.
 * @param {Children} content
 */
export function createCheckbox(content) {
  const input = createElement("input", { type: "checkbox" });
  return { input, label: createElement("label", { className: "checkbox" }, input, content) };
}

/**
 * Position `element` at `box`, which is in fractions of its containing block.
 * @param {HTMLElement} element
 * @param {Box} box
 */
export function setBoxPosition(element, [x0, y0, x1, y1]) {
  element.style.left = `${100 * x0}%`;
  element.style.top = `${100 * y0}%`;
  element.style.width = `${100 * (x1 - x0)}%`;
  element.style.height = `${100 * (y1 - y0)}%`;
}

/**
 * @param {DOMRect} first
 * @param {DOMRect} second
 */
export function isOverlapping(first, second) {
  return (
    first.left < second.right && second.left < first.right && first.top < second.bottom && second.top < first.bottom
  );
}

/** @param {Element} element */
export function isVisible(element) {
  return element.isConnected && !element.closest("[hidden], [inert]");
}

export function isDialogOpen() {
  return document.querySelector("dialog[open]") !== null;
}

export function isFormDialogOpen() {
  return document.querySelector("dialog[open] form") !== null;
}

export function getFocusedElement() {
  return /** @type {HTMLElement} */ (document.activeElement);
}

/**
 * Run `mutate`. If it removes or hides the focused element within `scope`, focus `getFallback()`.
 * @param {Element} scope
 * @param {() => Element | null | undefined} getFallback
 * @param {() => unknown} mutate
 */
export function preserveFocus(scope, getFallback, mutate) {
  const previouslyFocused = getFocusedElement();
  const hadFocus = scope.contains(previouslyFocused);
  mutate();
  const hasFocus = scope.contains(getFocusedElement()) && isVisible(getFocusedElement());
  if (!hadFocus || hasFocus) return;
  const target = isVisible(previouslyFocused) ? previouslyFocused : getFallback();
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/**
 * Set `hidden` on `element`. If that hides the focused element, focus `fallback`.
 * @param {HTMLElement} element
 * @param {boolean} isHidden
 * @param {Element | null | undefined} fallback
 */
export function setHidden(element, isHidden, fallback) {
  preserveFocus(
    element,
    () => fallback,
    () => element.toggleAttribute("hidden", isHidden),
  );
}

/**
 * Replace the children of `parent`. If that removes the focused element, focus `fallback`.
 * @param {HTMLElement} parent
 * @param {Element | undefined} fallback
 * @param {...Children} children
 */
export function setChildrenAndFocus(parent, fallback, ...children) {
  preserveFocus(
    parent,
    () => fallback,
    () => setChildren(parent, ...children),
  );
}

/**
 * Return a function that renders items as the children of `parent` and returns their views. Views are reused by key,
 * which preserves the scroll position, the focus and loaded images. When the focused item is removed, the focus moves
 * to the item at its index, or else to the nearest ancestor with a tabindex.
 * @template Item
 * @template {{ node: HTMLElement, update?: (item: Item, index: number) => unknown }} View
 * @param {HTMLElement} parent
 * @param {(item: Item) => View} createView Called for each new key. The view's `update` runs on every render.
 * @param {(item: NoInfer<Item>, index: number) => unknown} getKey
 * @returns {(items: Item[]) => View[]}
 */
export function createKeyedList(parent, createView, getKey) {
  /** @type {Map<unknown, View>} */
  let views = new Map();

  /** @param {Item[]} items */
  function reconcileChildren(items) {
    const previousViews = views;
    views = new Map();
    for (const [index, item] of items.entries()) {
      const key = getKey(item, index);
      const view = previousViews.get(key) ?? createView(item);
      views.set(key, view);
      view.update?.(item, index);
    }
    for (const [key, { node }] of previousViews) {
      if (!views.has(key)) node.remove();
    }
    let nextChild = parent.firstElementChild;
    for (const { node } of views.values()) {
      if (node === nextChild) nextChild = node.nextElementSibling;
      else parent.insertBefore(node, nextChild);
    }
  }

  return (items) => {
    const focusedIndex = [...parent.children].findIndex((child) => child.contains(document.activeElement));
    const getFallback = () => parent.children[focusedIndex] ?? parent.lastElementChild ?? parent.closest("[tabindex]");
    preserveFocus(parent, getFallback, () => reconcileChildren(items));
    return [...views.values()];
  };
}
