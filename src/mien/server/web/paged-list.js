// A list that the server returns in pages.

import { callApi, MAX_PAGE_SIZE, RequestScope } from "./api.js";

/** @import { Query } from "./api.js" */
/** @typedef {{ path: string, query: Query, form?: Record<string, unknown> }} ListRequest With `form`, it is a POST. */

/** @template {{ id: number | string }} Item */
export class PagedList {
  /** @type {Item[]} */
  items = [];
  hasMore = false;
  #pageSize;
  #moreScope = new RequestScope();
  /** @type {Promise<void> | undefined} */
  #pendingPage;
  /** @type {(ListRequest & { signal: AbortSignal }) | undefined} */
  #request;
  #fetchedCount = 0;

  /** @param {number} pageSize */
  constructor(pageSize) {
    this.#pageSize = pageSize;
  }

  /**
   * Load the first page of `request`. If it equals the previous request, reload all pages that were loaded.
   * @param {ListRequest} request
   * @param {AbortSignal} signal Also aborts later calls of `loadMore`.
   */
  async load(request, signal) {
    const { path, query, form } = this.#request ?? {};
    const isSameList = path === request.path && form === request.form && isSameQuery(query, request.query);
    if (!isSameList) this.#fetchedCount = 0;
    this.#request = { ...request, signal };
    this.hasMore = false;
    await this.#fetchItems([], 0, Math.max(this.#fetchedCount, this.#pageSize));
  }

  /** Load the next page. Concurrent callers share one request. */
  async loadMore() {
    if (!this.hasMore) return;
    this.#pendingPage ??= this.#fetchItems(this.items, this.#fetchedCount, this.#pageSize).finally(() => {
      this.#pendingPage = undefined;
    });
    await this.#pendingPage;
  }

  /**
   * Set `items` to `loadedItems`, followed by up to `count` items from `offset`.
   * @param {Item[]} loadedItems
   * @param {number} offset
   * @param {number} count
   */
  async #fetchItems(loadedItems, offset, count) {
    if (!this.#request) return;
    const { path, query, form } = this.#request;
    const signal = AbortSignal.any([this.#request.signal, this.#moreScope.restart()]);
    /** @type {Item[]} One extra item shows whether there are more. */
    const newItems = [];
    while (newItems.length <= count) {
      const limit = Math.min(count + 1 - newItems.length, MAX_PAGE_SIZE);
      const pageQuery = { ...query, offset: offset + newItems.length, limit };
      const page = await callApi(form ? "POST" : "GET", path, { query: pageQuery, form, signal });
      newItems.push(...page);
      if (page.length < limit) break;
    }
    this.hasMore = newItems.length > count;
    this.#fetchedCount = offset + Math.min(newItems.length, count);
    // An insertion on the server shifts the pages, which repeats items.
    const itemsById = new Map([...loadedItems, ...newItems.slice(0, count)].map((item) => [item.id, item]));
    this.items = [...itemsById.values()];
  }
}

/**
 * @param {Query | undefined} first
 * @param {Query} second
 */
function isSameQuery(first, second) {
  return JSON.stringify(first) === JSON.stringify(second);
}
