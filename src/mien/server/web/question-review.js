// Doubtful matches, one at a time, beside the person whom they resemble.

import { refreshActiveView } from "./active-view.js";
import { callApi, MAX_PAGE_SIZE } from "./api.js";
import { reportChange } from "./changes.js";
import { createElement, createRow, setChildren, setHidden } from "./dom.js";
import { formatCount } from "./formatting.js";
import { createFacePortrait, createFigure, createPersonPortrait } from "./images.js";
import { createShortcutButton, registerShortcuts } from "./keyboard.js";
import { nameSelection, rejectSelection, showSelectionNameDialog } from "./library-changes.js";
import { openPhoto } from "./photo-viewer.js";

/** @import { Change, FaceGroup, LibraryFace } from "./types.js" */
/** @typedef {FaceGroup & { suggestion: string }} Question */

const EMPTY_MESSAGE = "Mien has no questions. It asks when a face may be someone whom it knows.";

/**
 * Create the portrait of `face`. Unless it is from a camera, it is a button that opens the photograph.
 * @param {LibraryFace} face
 */
function createOpenablePortrait({ id, photo, moment }) {
  if (photo === null) return createFacePortrait(id);
  const properties = { className: "thumbnail", title: "Open the photograph", onclick: () => openPhoto(photo, moment) };
  return createElement("button", { type: "button", ...properties }, createFacePortrait(id));
}

export class QuestionReview {
  #cameras;
  /** @type {Set<number>} */
  #skippedGroupIds = new Set();
  /** @type {Question | undefined} The displayed question. */
  #question;
  /** True from an answer until the next question is shown, so that no key answers a question twice. */
  #isAnswered = false;
  #isAnswerPending = false;

  #title = createElement("h2", { ariaLive: "polite" });
  #figures = createElement("div", { className: "question-figures" });
  #otherFaces = createElement("div", { className: "row face-crops other-faces" });
  #card = createElement("div", { className: "card question", hidden: true, tabIndex: -1 });
  #emptyHint = createElement("p", { className: "hint empty" });
  node = createElement("div", { tabIndex: -1 }, this.#emptyHint, this.#card);

  /** @param {{ cameras: boolean }} options With `cameras`, review faces from visits instead of from files. */
  constructor({ cameras }) {
    this.#cameras = cameras;
    const confirmMatch = () => this.#submitAnswer(({ id, suggestion }) => nameSelection({ groups: [id] }, suggestion));
    const rejectMatch = () => this.#submitAnswer(({ id, suggestion }) => rejectSelection({ groups: [id] }, suggestion));
    const enterName = () =>
      this.#submitAnswer(({ id, faces }) => showSelectionNameDialog({ groups: [id] }, faces[0].id));
    const skipQuestion = () => this.#submitAnswer(async ({ id }) => void this.#skippedGroupIds.add(id));
    const buttons = createRow(
      createShortcutButton("Yes", "Y", confirmMatch, { className: "primary" }),
      createShortcutButton("No", "N", rejectMatch),
      createShortcutButton("Someone else…", "E", enterName),
      createShortcutButton("Skip", "S", skipQuestion),
    );
    setChildren(this.#card, this.#title, this.#figures, buttons, this.#otherFaces);
    // Beside the visitors' groups, which use the same keys, the keys act on whichever has the focus.
    registerShortcuts(this.node, () => (document.activeElement?.closest(".review") ? undefined : this.node));
  }

  /**
   * Show the first question that was not skipped. When all were skipped, start again.
   * @param {AbortSignal} signal
   */
  async load(signal) {
    const query = { cameras: this.#cameras, limit: Math.min(this.#skippedGroupIds.size + 1, MAX_PAGE_SIZE) };
    /** @type {Question[]} */
    const questions = await callApi("GET", "/api/library/questions", { query, signal });
    if (this.#isAnswerPending) return;
    if (questions.every(({ id }) => this.#skippedGroupIds.has(id))) this.#skippedGroupIds.clear();
    const question = questions.find(({ id }) => !this.#skippedGroupIds.has(id));
    const isUnchanged = JSON.stringify(question) === JSON.stringify(this.#question);
    this.#question = question;
    this.#isAnswered = false;
    this.#emptyHint.textContent = question ? "" : EMPTY_MESSAGE;
    setHidden(this.#card, !question, this.node);
    if (question && !isUnchanged) this.#renderQuestion(question);
  }

  /** @param {Question} question */
  #renderQuestion({ suggestion, size, faces }) {
    const [mainPortrait, ...otherPortraits] = faces.map(createOpenablePortrait);
    this.#title.textContent = `Is this ${suggestion}?`;
    const faceFigure = createFigure(mainPortrait, size > 1 ? `One of ${formatCount(size, "face")}` : "This face");
    setChildren(this.#figures, faceFigure, createFigure(createPersonPortrait(suggestion), suggestion));
    setChildren(this.#otherFaces, otherPortraits);
  }

  /** @param {(question: Question) => Promise<Change | undefined>} makeChange */
  async #submitAnswer(makeChange) {
    if (!this.#question || this.#isAnswered || this.#isAnswerPending) return;
    this.#isAnswerPending = true;
    const change = await makeChange(this.#question).finally(() => {
      this.#isAnswerPending = false;
    });
    this.#isAnswered = true;
    if (change) reportChange(change);
    else await refreshActiveView();
  }
}
