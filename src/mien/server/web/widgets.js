// Controls that several views share: tabs, filters bound to the URL, and endless scrolling.

import { runWithErrorBanner } from "./active-view.js";
import { createElement, createField, createIcon, createKeyedList, setChildren } from "./dom.js";
import { buildFragment, getRoute, setParameters } from "./route.js";

/** @import { Children } from "./types.js" */
/** @typedef {{ id: string, title: string, count?: number }} Tab */
/** @typedef {[value: string, label?: string]} SelectOption */

export const REVERSED_RANGE_MESSAGE = "The date range ends before it starts. Make “To” later than “From”.";

/**
 * Create the heading row of a view, with `actions` at its end.
 * @param {string} title
 * @param {...Children} actions
 */
export function createViewHeader(title, ...actions) {
  const actionRow = createElement("div", { className: "row" }, ...actions);
  return createElement("div", { className: "view-header" }, createElement("h1", {}, title), actionRow);
}

/**
 * Create a "More" button with a menu of `items`, which are buttons and links.
 * @param {...Children} items
 */
export function createMenu(...items) {
  const menu = createElement("div", { className: "card menu", popover: "auto" }, ...items);
  const properties = { className: "labeled-icon", ariaLabel: "More", title: "More", popoverTargetElement: menu };
  const button = createElement("button", { type: "button", ...properties }, createIcon("more"));

  // This runs before the item's action, so that a dialog returns the focus to a visible element.
  function closeMenu() {
    menu.hidePopover();
    button.focus();
  }

  menu.addEventListener("click", closeMenu, { capture: true });
  return createElement("div", { className: "menu-anchor" }, button, menu);
}

/**
 * Create links that set the `tab` parameter, and their panel. Each clears every other parameter but `keptParameter`.
 * After a change of tab, the panel is inert until `showPanel` fills it.
 * @param {string} label
 * @param {string} [keptParameter]
 */
export function createTabs(label, keptParameter) {
  const node = createElement("nav", { className: "tabs", ariaLabel: label });
  const panel = createElement("div");
  let activeId = "";
  const renderLinks = createKeyedList(node, createLink, (tab) => tab.id);

  /** @param {Tab & { isActive: boolean }} _ */
  function createLink(_) {
    const link = createElement("a");

    /** @param {Tab & { isActive: boolean }} tab */
    function update({ id, title, count, isActive }) {
      const { viewName, parameters } = getRoute();
      const keptValues = keptParameter ? { [keptParameter]: parameters.get(keptParameter) } : {};
      link.href = buildFragment(viewName, { ...keptValues, tab: id });
      link.ariaCurrent = isActive ? "page" : null;
      setChildren(link, title, count && [" ", createElement("span", { className: "badge" }, count.toLocaleString())]);
    }

    return { node: link, update };
  }

  /**
   * Render `tabs`, and return the id of the one in the URL, or else of the first.
   * @param {Tab[]} tabs
   */
  function render(tabs) {
    const requestedId = getRoute().parameters.get("tab");
    const activeTab = tabs.find(({ id }) => id === requestedId) ?? tabs[0];
    renderLinks(tabs.map((tab) => ({ ...tab, isActive: tab === activeTab })));
    if (activeTab.id !== activeId) panel.inert = true;
    activeId = activeTab.id;
    return activeId;
  }

  return { node, panel, render };
}

/**
 * Make `node` the only child of `parent`. If it is that already, it keeps its focus.
 * @param {HTMLElement} parent
 * @param {HTMLElement} node
 */
export function showPanel(parent, node) {
  parent.inert = false;
  if (parent.firstChild !== node) setChildren(parent, node);
}

/**
 * Create a date input that is bound to the URL parameter `name`. `render` shows the parameter's value, and returns it.
 * @param {string} labelText
 * @param {string} name
 */
export function createDateFilter(labelText, name) {
  const { input, label } = createField(labelText, { type: "date", required: false, max: "9999-12-31" });
  // A year that is still being typed, such as 0020, is a valid date.
  input.min = "1000-01-01";
  input.onchange = () => {
    if (input.validity.valid) setParameters({ [name]: input.value });
  };

  /** @param {URLSearchParams} parameters */
  function render(parameters) {
    const value = parameters.get(name) ?? "";
    if (input.value !== value && input.validity.valid) input.value = value;
    return value;
  }

  return { node: label, render };
}

/**
 * Create a select element that is bound to the URL parameter `name`.
 * @param {string} labelText
 * @param {string} name
 */
export function createSelectFilter(labelText, name) {
  const select = createElement("select", { ariaLabel: labelText });
  select.onchange = () => setParameters({ [name]: select.value });
  const renderOptions = createKeyedList(
    select,
    (/** @type {SelectOption} */ [value, label = value]) => ({ node: new Option(label, value) }),
    ([value]) => value,
  );

  /**
   * Render `options`, select the value in `parameters`, and return it.
   * @param {URLSearchParams} parameters
   * @param {SelectOption[]} options
   */
  function render(parameters, options) {
    const value = parameters.get(name) ?? "";
    renderOptions(options.some(([optionValue]) => optionValue === value) ? options : [...options, [value]]);
    if (select.value !== value) select.value = value;
    return value;
  }

  return { node: createElement("label", {}, labelText, select), render };
}

/**
 * Create an element for the end of a list, which calls `loadMore` when it nears the viewport.
 * @param {() => Promise<unknown>} loadMore
 */
export function createScrollSentinel(loadMore) {
  const node = createElement("p", { className: "hint scroll-sentinel", hidden: true }, "Loading…");
  const observer = new IntersectionObserver(
    (entries) => {
      if (entries.at(-1)?.isIntersecting) runWithErrorBanner(loadMore);
    },
    { rootMargin: "800px" },
  );

  /**
   * Call this after each render, since the element may still be near the viewport.
   * @param {boolean} hasMore
   */
  function update(hasMore) {
    node.hidden = !hasMore;
    observer.disconnect();
    if (hasMore) observer.observe(node);
  }

  return { node, update };
}

/**
 * Create a table that scrolls sideways within the page. `render` replaces its rows.
 * @param {string} label
 * @param {string[]} columnTitles
 */
export function createTable(label, columnTitles) {
  const headerCells = columnTitles.map((title) => createElement("th", { scope: "col" }, title));
  const body = createElement("tbody");
  const header = createElement("thead", {}, createElement("tr", {}, headerCells));
  const table = createElement("table", { ariaLabel: label }, header, body);
  const node = createElement("div", { className: "card table", tabIndex: 0, hidden: true }, table);
  const renderRows = createKeyedList(body, createRow, (row) => row.key);

  /** @param {{ key: unknown, cells: Children[] }} row */
  function createRow({ cells }) {
    const cellElements = cells.map((cell) => createElement("td", {}, cell));
    return { node: createElement("tr", {}, cellElements) };
  }

  /** @param {{ key: unknown, cells: Children[] }[]} rows A row is rebuilt only when its `key` changes. */
  function render(rows) {
    renderRows(rows);
    node.hidden = rows.length === 0;
  }

  return { node, render };
}
