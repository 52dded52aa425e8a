// The Identify view: the most recent uploads, identified sequentially.

import { runWithErrorBanner } from "./active-view.js";
import { runWithProgress } from "./dialogs.js";
import { createElement, createKeyedList, getElement } from "./dom.js";
import { createFileInput, registerDropTarget } from "./file-input.js";
import { loadPeople } from "./names.js";
import { showNotification } from "./notifications.js";
import { ResultCard } from "./result-card.js";
import { createViewHeader } from "./widgets.js";

/** @import { View } from "./types.js" */

const MAX_RESULTS = 30;
const resultList = createElement("div", { id: "results" });
const emptyGalleryHint = createElement("p", { className: "hint empty", hidden: true }, [
  "Mien knows no one yet. Add a picture and name a face in it.",
]);
const node = createElement("section", { id: "identify-view" }, [
  createViewHeader("Who is in the picture?"),
  createElement("div", { id: "identify-input" }, createFileInput({ multiple: true }, addFiles)),
  emptyGalleryHint,
  resultList,
]);
const renderCards = createKeyedList(
  resultList,
  (/** @type {ResultCard} */ card) => ({ node: card.node }),
  (card) => card,
);
/** @type {Set<ResultCard>} */
const pendingCards = new Set();
/** @type {ResultCard[]} */
let cards = [];
/** @type {Promise<void> | undefined} */
let queueTask;

/** @param {ResultCard} card */
function isAboveViewport(card) {
  return card.node.getBoundingClientRect().bottom <= 0;
}

/** Return the pending cards. Those scrolled out of view come last, so that a correction appears immediately. */
function getQueue() {
  const queue = cards.filter((card) => pendingCards.has(card));
  return [...queue.filter((card) => !isAboveViewport(card)), ...queue.filter(isAboveViewport)];
}

async function identifyNextCard() {
  const [card] = getQueue();
  if (!card) return;
  pendingCards.delete(card);
  try {
    await card.identifyFaces();
  } catch (error) {
    pendingCards.add(card);
    throw error;
  }
}

async function processQueue() {
  const progressOptions = { statusElement: getElement("progress-area"), label: "Looking at" };
  try {
    for (let queue = getQueue(); queue.length > 0; queue = getQueue()) {
      const processedCount = await runWithProgress(progressOptions, queue, identifyNextCard);
      if (processedCount < queue.length) break;
    }
  } finally {
    for (const card of getQueue()) card.markSkipped(() => runWithErrorBanner(() => enqueueCards([card])));
    pendingCards.clear();
  }
}

/**
 * Identify the faces of `newCards`. All callers share one queue, so responses cannot arrive out of order.
 * @param {ResultCard[]} newCards
 */
function enqueueCards(newCards) {
  for (const card of newCards) pendingCards.add(card);
  queueTask ??= processQueue().finally(() => {
    queueTask = undefined;
  });
  return queueTask;
}

/** @param {File[]} files */
function addFiles(files) {
  if (files.length > MAX_RESULTS)
    showNotification(`Showing the first ${MAX_RESULTS}; “mien identify” takes whole folders.`);
  const newCards = files.slice(0, MAX_RESULTS).map((file) => new ResultCard(file));
  cards = [...newCards, ...cards].slice(0, MAX_RESULTS);
  renderCards(cards);
  return runWithErrorBanner(() => enqueueCards(newCards));
}

/** @type {View["refresh"]} Identifies the displayed images again, because the gallery may have changed. */
async function refresh(_, signal) {
  emptyGalleryHint.hidden = (await loadPeople(signal)).length > 0;
  await enqueueCards(cards);
}

registerDropTarget(document.documentElement, addFiles, () => node.isConnected);
document.addEventListener("paste", (event) => {
  const files = [...(event.clipboardData?.files ?? [])];
  if (files.length > 0 && node.isConnected) addFiles(files);
});

/** @type {View} */
export const identifyView = { node, refresh, ignoresLibrary: true };
