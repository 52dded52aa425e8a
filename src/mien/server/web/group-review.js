// Reviewing face groups in bulk, by pointer or keyboard.

import { reportChange } from "./changes.js";
import { createButton, createElement, createKeyedList, getFocusedElement, setChildren, setHidden } from "./dom.js";
import { catchStatus } from "./errors.js";
import { GroupCard } from "./group-card.js";
import { GroupList } from "./group-list.js";
import { addShortcutListener, createShortcutButton, registerShortcuts } from "./keyboard.js";
import {
  describeSelection,
  ignoreSelection,
  mergeSelection,
  rejectSelection,
  restoreSelection,
  showSelectionNameDialog,
  splitSelection,
} from "./library-changes.js";
import { openPhoto } from "./photo-viewer.js";

/** @import { CardData } from "./group-card.js" */
/** @import { GroupListOptions } from "./group-list.js" */
/** @import { Change, LibrarySelection } from "./types.js" */
/** @typedef {(selection: LibrarySelection) => Promise<Change | undefined>} SelectionOperation */

/** @type {Record<string, number>} */
const ARROW_KEY_OFFSETS = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -1, ArrowRight: 1 };
const GROUP_HELP =
  "↑ ↓ go to a group, ← → to a face, and Space selects it. A letter acts on what is selected, or else on the group.";
const PERSON_HELP = "Select any face that is someone else, to correct it.";

export class GroupReview {
  /** @type {{ faces: Set<number>, groups: Set<number> }} */
  selectedIds = { faces: new Set(), groups: new Set() };
  /** Aborts the requests for the displayed groups. */
  signal = AbortSignal.abort();
  /** @type {GroupListOptions & { name?: string }} */
  #filter = {};
  /** @type {CardData[]} */
  #groups = [];
  /** @type {GroupCard[]} */
  #cards = [];
  #isChangePending = false;

  #selectionSummary = createElement("strong");
  #rejectButton = this.#createOperationButton("Not this person", "R", (selection) =>
    rejectSelection(selection, this.#filter.name ?? ""),
  );
  #mergeButton = this.#createOperationButton("Merge", "M", mergeSelection);
  #splitButton = this.#createOperationButton("Split off", "S", splitSelection);
  #restoreButton = this.#createOperationButton("Restore", "U", restoreSelection);
  #openButton = createShortcutButton("Open", "O", () => this.#openSelectedFace());
  #toolbar = createElement("div", {
    className: "card row selection-toolbar",
    role: "toolbar",
    ariaLabel: "Selection",
    hidden: true,
  });
  #emptyHint = createElement("p", { className: "hint empty" });
  #helpText = createElement("p", { className: "hint help" });
  #cardList = createElement("div", { className: "groups" });
  /** @type {(groups: CardData[]) => GroupCard[]} */
  #renderCards = createKeyedList(
    this.#cardList,
    (/** @type {CardData} */ group) => new GroupCard(group, this),
    (group) => group.name ?? `${group.id} ${group.faces[0]?.is_ignored}`,
  );
  #groupList = new GroupList((groups) => this.#setGroups(groups));
  node = createElement("div", { className: "review", tabIndex: -1 });

  constructor() {
    setChildren(this.#toolbar, [
      this.#selectionSummary,
      this.#createOperationButton("Name…", "N", (selection) => this.#showNameDialog(selection), {
        className: "primary",
      }),
      this.#rejectButton,
      this.#mergeButton,
      this.#splitButton,
      this.#createOperationButton("Ignore", "I", ignoreSelection, { title: "Strangers" }),
      this.#createOperationButton("Not a face", "X", (selection) => ignoreSelection(selection, true)),
      this.#restoreButton,
      this.#openButton,
      createButton("Clear", () => this.#clearSelection()),
    ]);
    setChildren(this.node, this.#emptyHint, this.#helpText, this.#cardList, this.#groupList.footer, this.#toolbar);
    registerShortcuts(this.node, () => (this.#toolbar.hidden ? this.#focusedCardNode : this.#toolbar));
    addShortcutListener(this.node, (event) => {
      if (event.key === "Escape") this.#clearSelection();
      if (!(event.key in ARROW_KEY_OFFSETS) || this.#cards.length === 0) return;
      event.preventDefault();
      this.#moveFocus(event.key);
    });
  }

  get #selection() {
    return { faces: [...this.selectedIds.faces], groups: [...this.selectedIds.groups] };
  }

  get #displayedFaces() {
    return this.#cards.flatMap((card) => card.faces);
  }

  get #focusedCardNode() {
    return this.#cards.find((card) => card.node.contains(document.activeElement))?.node;
  }

  /**
   * @param {"faces" | "groups"} kind
   * @param {number[]} ids
   * @param {boolean} isSelected
   */
  setSelected(kind, ids, isSelected) {
    for (const id of ids) {
      if (isSelected) this.selectedIds[kind].add(id);
      else this.selectedIds[kind].delete(id);
    }
    this.#renderSelection();
  }

  /**
   * Apply `operation` to `selection`, unless another change is pending.
   * @param {LibrarySelection} selection
   * @param {SelectionOperation} operation
   */
  async applyChange(selection, operation) {
    if (this.#isChangePending) return;
    this.#isChangePending = true;
    const change = await operation(selection).finally(() => {
      this.#isChangePending = false;
    });
    if (!change) return;
    // Remove the groups immediately, so that the next key applies to the next group. The refresh restores a merged one.
    this.#setGroups(this.#groups.filter(({ id }) => !selection.groups?.includes(id)));
    this.#clearSelection();
    reportChange(change);
  }

  /**
   * @param {GroupListOptions} options
   * @param {AbortSignal} signal
   */
  async loadGroups(options, signal) {
    this.#filter = options;
    this.signal = signal;
    await this.#groupList.load(options, signal);
    const emptyMessage = options.ignored ? "Nothing is ignored." : "No group is waiting for a name.";
    this.#emptyHint.textContent = this.#groupList.isEmpty ? emptyMessage : "";
    await this.#loadFaces();
  }

  /**
   * Show one card with all faces of the person `name`.
   * @param {string} name
   * @param {AbortSignal} signal
   */
  async loadPerson(name, signal) {
    this.#filter = { name };
    this.signal = signal;
    this.#setGroups([{ name, id: -1, size: 0, faces: [], suggestion: null }]);
    await this.#loadFaces();
  }

  async #loadFaces() {
    await Promise.all(this.#cards.map((card) => card.loadFaces().catch(catchStatus(404))));
    // Deselect whatever is no longer displayed.
    this.selectedIds = {
      faces: this.selectedIds.faces.intersection(new Set(this.#displayedFaces.map(({ id }) => id))),
      groups: this.selectedIds.groups.intersection(new Set(this.#groups.map(({ id }) => id))),
    };
    this.#renderSelection();
  }

  /** @param {CardData[]} groups */
  #setGroups(groups) {
    this.#groups = groups;
    this.#cards = this.#renderCards(groups);
    this.#helpText.hidden = groups.length === 0;
    this.#helpText.textContent = this.#filter.name ? PERSON_HELP : GROUP_HELP;
    this.#helpText.classList.toggle("keyboard-help", !this.#filter.name);
  }

  /**
   * Create a shortcut button that applies `operation` to the selection.
   * @param {string} text
   * @param {string} key
   * @param {SelectionOperation} operation
   * @param {Partial<HTMLButtonElement>} [properties]
   */
  #createOperationButton(text, key, operation, properties) {
    return createShortcutButton(text, key, () => this.applyChange(this.#selection, operation), properties);
  }

  /** @param {LibrarySelection} selection */
  #showNameDialog(selection) {
    const selectedCards = this.#cards.filter((card) => this.selectedIds.groups.has(card.groupId));
    const exampleFaceId = selection.faces?.[0] ?? selectedCards[0].faces[0].id;
    return showSelectionNameDialog(selection, exampleFaceId, this.#filter.name);
  }

  #openSelectedFace() {
    const face = this.#displayedFaces.find(({ id }) => this.selectedIds.faces.has(id));
    if (face?.photo) openPhoto(face.photo, face.moment);
  }

  #clearSelection() {
    this.selectedIds.faces.clear();
    this.selectedIds.groups.clear();
    this.#renderSelection();
  }

  #renderSelection() {
    for (const card of this.#cards) card.render();
    const faceCount = this.selectedIds.faces.size;
    const groupCount = this.selectedIds.groups.size;
    const isPersonFilter = Boolean(this.#filter.name);
    const hasSelection = faceCount + groupCount > 0;
    this.#selectionSummary.textContent = describeSelection(this.#selection);
    this.#mergeButton.hidden = isPersonFilter || faceCount + groupCount < 2;
    this.#splitButton.hidden = isPersonFilter || groupCount > 0;
    this.#rejectButton.hidden = !isPersonFilter;
    this.#restoreButton.hidden = !this.#filter.ignored;
    this.#openButton.hidden = this.#filter.cameras || faceCount !== 1 || groupCount > 0;
    this.node.classList.toggle("has-selection", hasSelection);
    setHidden(this.#toolbar, !hasSelection, this.node);
  }

  /**
   * Move the focus between cards (up and down) or between the faces of a card (left and right).
   * @param {string} arrowKey
   */
  #moveFocus(arrowKey) {
    const cardNodes = this.#cards.map((card) => card.node);
    const cardNode = this.#focusedCardNode;
    const offset = ARROW_KEY_OFFSETS[arrowKey];
    if (!cardNode) {
      cardNodes[0].focus();
    } else if (arrowKey === "ArrowUp" || arrowKey === "ArrowDown") {
      cardNodes[cardNodes.indexOf(cardNode) + offset]?.focus();
    } else {
      const buttons = /** @type {NodeListOf<HTMLElement>} */ (
        cardNode.querySelectorAll(".thumbnail, .face-grid > button:not([hidden])")
      );
      const targets = [cardNode, ...buttons];
      targets[targets.indexOf(getFocusedElement()) + offset]?.focus();
    }
  }
}
