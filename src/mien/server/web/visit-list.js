// Visits grouped by day, newest first, with those in progress on top.

import { createChangeButton } from "./changes.js";
import { showDialog, showInformation } from "./dialogs.js";
import { createButton, createElement, createHint, createKeyedList, setChildren } from "./dom.js";
import { formatTime } from "./formatting.js";
import { eraseResource } from "./gallery-changes.js";
import { createFacePortrait, createLazyImage, loadImage } from "./images.js";
import { rejectSelection, showSelectionNameDialog } from "./library-changes.js";
import { PagedList } from "./paged-list.js";
import { buildFragment } from "./route.js";
import { createScrollSentinel } from "./widgets.js";

/** @import { Query } from "./api.js" */
/** @import { ActiveVisit, Child, Visit, Visitor } from "./types.js" */
/** @typedef {[heading: string, visits: (Visit | ActiveVisit)[]]} DayVisits */

const VISIT_PAGE_SIZE = 50;
const DAY_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "full" });

/**
 * Return the caption of a visitor or of a face in a frame. A spoof is never captioned with a name alone.
 * @param {Visitor} visitor
 */
export function describeVisitor({ name, live }) {
  if (live === false) return name ? `Photo or screen of ${name}` : "Photo or screen";
  return name ?? "Stranger";
}

/** @param {Visit} visit */
function describeVisit({ time, until, camera }) {
  const seconds = Math.max(1, Math.round((Date.parse(until) - Date.parse(time)) / 1000));
  const duration = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  return `${formatTime(time)} · ${camera} · ${duration}`;
}

/** @param {Visit} visit */
async function showFrameDialog(visit) {
  const image = await loadImage(`/api/events/${visit.id}/frame`);
  const frame = createElement("div", { className: "visit-frame" }, image);
  await showInformation(describeVisitor(visit), [frame, createHint(describeVisit(visit))]);
}

/** @param {Visit} visit */
function showDeleteDialog(visit) {
  const body = [createHint(`${describeVisitor(visit)}, ${describeVisit(visit)}. It will be erased for good.`)];
  return showDialog({ title: "Delete this visit?", body, confirmLabel: "Delete", isDestructive: true }, () =>
    eraseResource(`/api/events/${visit.id}`, {}, "The visit is deleted."),
  );
}

/**
 * @param {Visit} visit
 * @returns {Child[]}
 */
function createLabelButtons({ id, name, group }) {
  if (name) {
    return [
      createChangeButton("This is…", () => showSelectionNameDialog({ faces: [id] }, id, name)),
      createChangeButton("Not this person", () => rejectSelection({ faces: [id] }, name)),
    ];
  }
  const selection = group === null ? { faces: [id] } : { groups: [group] };
  return [
    createChangeButton("Name…", () => showSelectionNameDialog(selection, id)),
    group !== null &&
      createElement("a", { className: "button", href: buildFragment("cameras", { group }) }, "All visits"),
  ];
}

/**
 * @param {Visit | ActiveVisit} visit
 * @param {HTMLElement} portrait
 * @param {HTMLElement} hint
 * @param {Child[]} buttons
 */
function createCard(visit, portrait, hint, buttons) {
  const { name, live } = visit;
  const title = describeVisitor(visit);
  const titleLink = name && live !== false && createElement("a", { href: buildFragment("person", { name }) }, title);
  const text = createElement("div", {}, createElement("h3", {}, titleLink || title), hint);
  const card = createElement(
    "article",
    { className: "card visit", tabIndex: -1 },
    portrait,
    text,
    createElement("div", { className: "row links" }, buttons),
  );
  card.classList.toggle("spoof", live === false);
  return card;
}

/** @param {Visit} visit */
function createStoredVisit(visit) {
  const hint = createHint("");
  const buttons = [
    ...createLabelButtons(visit),
    createChangeButton("Delete", () => showDeleteDialog(visit), { className: "danger" }),
  ];
  const portrait = createFacePortrait(visit.id);
  const frameProperties = { className: "thumbnail", title: "Show the whole picture" };
  const image = visit.has_frame ? createButton(portrait, () => showFrameDialog(visit), frameProperties) : portrait;
  return {
    node: createCard(visit, image, hint, buttons),
    /** @param {Visit | ActiveVisit} updatedVisit */
    update: (updatedVisit) => setChildren(hint, describeVisit({ ...visit, until: updatedVisit.until })),
  };
}

/** @param {ActiveVisit} visit */
function createActiveVisit(visit) {
  const query = { name: visit.camera, visit: visit.visit };
  const portrait = createLazyImage("face-crop", "/api/cameras/portrait", { query, isMutable: true });
  const node = createCard(visit, portrait, createHint(`Since ${formatTime(visit.time)} · ${visit.camera}`), []);
  node.classList.add("active");
  return { node };
}

/** @param {DayVisits} day */
function createDaySection([heading]) {
  const list = createElement("div", { className: "visits" });
  const renderVisits = createKeyedList(
    list,
    (/** @type {Visit | ActiveVisit} */ visit) => ("id" in visit ? createStoredVisit(visit) : createActiveVisit(visit)),
    (visit) => JSON.stringify([visit.visit, visit.name, visit.live, "id" in visit && [visit.id, visit.group]]),
  );
  return {
    node: createElement("section", {}, createElement("h2", {}, heading), list),
    update: (/** @type {DayVisits} */ [, visits]) => renderVisits(visits),
  };
}

/** @param {Visit | ActiveVisit} visit */
function getDayHeading(visit) {
  if (!("id" in visit)) return "Now";
  const day = DAY_FORMAT.format(new Date(visit.time));
  return day === DAY_FORMAT.format() ? "Today" : day;
}

export class VisitList {
  /** @type {PagedList<Visit>} */
  #list = new PagedList(VISIT_PAGE_SIZE);
  /** @type {ActiveVisit[]} */
  #activeVisits = [];
  #days = createElement("div", { className: "visit-days" });
  #renderDays = createKeyedList(this.#days, createDaySection, ([heading]) => heading);
  #emptyHint = createElement("p", { className: "hint empty", hidden: true });
  #sentinel = createScrollSentinel(() => this.#list.loadMore().then(() => this.#render()));
  node = createElement("div", { tabIndex: -1 }, this.#emptyHint, this.#days, this.#sentinel.node);

  /** The stored visits that are loaded. */
  get visits() {
    return this.#list.items;
  }

  /**
   * @param {Query} query The filters of /api/events.
   * @param {AbortSignal} signal
   * @param {ActiveVisit[]} activeVisits
   */
  async load(query, signal, activeVisits = []) {
    await this.#list.load({ path: "/api/events", query }, signal);
    this.#activeVisits = activeVisits;
    const isFiltered = Object.values(query).some(Boolean);
    this.#emptyHint.textContent = isFiltered ? "There are no such visits." : "No one has come yet.";
    this.#render();
  }

  #render() {
    const storedKeys = new Set(this.visits.map(({ visit }) => visit));
    const visits = [...this.#activeVisits.filter(({ visit }) => !storedKeys.has(visit)), ...this.visits];
    this.#renderDays([...Map.groupBy(visits, getDayHeading)]);
    this.#emptyHint.hidden = visits.length > 0;
    this.#sentinel.update(this.#list.hasMore);
  }
}
