// The unnamed groups, largest first. Small groups are folded away unless the URL has the `small` parameter.

import { createButton, createElement } from "./dom.js";
import { formatCount } from "./formatting.js";
import { PagedList } from "./paged-list.js";
import { getRoute, setParameters } from "./route.js";
import { createScrollSentinel } from "./widgets.js";

/** @import { FaceGroup } from "./types.js" */

/**
 * @typedef {object} GroupListOptions
 * @property {boolean} [cameras] List the groups of visits.
 * @property {boolean} [ignored] List the ignored groups.
 * @property {number} [totalCount] The number of groups on the server. Without it, none is folded away.
 * @property {number} [groupId] Show only this group, if it is in the list.
 */

const GROUP_PAGE_SIZE = 30;
const MAX_FOLDED_GROUP_SIZE = 2;

export class GroupList {
  /** @type {PagedList<FaceGroup>} */
  #list = new PagedList(GROUP_PAGE_SIZE);
  /** @type {GroupListOptions} */
  #options = {};
  #renderGroups;
  #sentinel = createScrollSentinel(() => this.#list.loadMore().then(() => this.#render()));
  #unfoldButton = createButton("", () => setParameters({ small: 1 }, { replace: true }), { hidden: true });
  footer = createElement("div", { className: "list-footer" }, this.#unfoldButton, this.#sentinel.node);

  /** @param {(groups: FaceGroup[]) => unknown} renderGroups */
  constructor(renderGroups) {
    this.#renderGroups = renderGroups;
  }

  get isEmpty() {
    return this.#list.items.length === 0;
  }

  /**
   * @param {GroupListOptions} options
   * @param {AbortSignal} signal
   */
  async load(options, signal) {
    const { cameras = false, ignored = false, groupId } = options;
    this.#options = options;
    await this.#list.load({ path: "/api/library/groups", query: { cameras, ignored } }, signal);
    while (groupId && this.#list.hasMore && !this.#requestedGroup) await this.#list.loadMore();
    this.#render();
  }

  get #requestedGroup() {
    return this.#list.items.find(({ id }) => id === this.#options.groupId);
  }

  #render() {
    const { items, hasMore } = this.#list;
    const { totalCount } = this.#options;
    const requestedGroup = this.#requestedGroup;
    const isFolded = totalCount !== undefined && !getRoute().parameters.has("small");
    const groups = isFolded ? items.filter(({ size }) => size > MAX_FOLDED_GROUP_SIZE) : items;
    const hasFoldedGroups = groups.length < items.length;
    this.#renderGroups(requestedGroup ? [requestedGroup] : groups);
    this.#sentinel.update(hasMore && !hasFoldedGroups && !requestedGroup);
    this.#unfoldButton.hidden = !hasFoldedGroups || Boolean(requestedGroup);
    const foldedCount = Math.max(totalCount ?? 0, items.length) - groups.length;
    this.#unfoldButton.textContent = `Show ${formatCount(foldedCount, "group")} of one or two faces`;
  }
}
