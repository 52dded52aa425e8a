// The card of one group or person: selectable faces, and buttons that label the whole group.

import { runWithErrorBanner } from "./active-view.js";
import {
  createButton,
  createCheckbox,
  createElement,
  createIconButton,
  createKeyedList,
  createRow,
  setChildrenAndFocus,
  setHidden,
} from "./dom.js";
import { formatCount } from "./formatting.js";
import { createFacePortrait, createPersonPortrait } from "./images.js";
import { createShortcutButton } from "./keyboard.js";
import {
  ignoreSelection,
  nameSelection,
  rejectSelection,
  restoreSelection,
  showSelectionNameDialog,
} from "./library-changes.js";
import { PagedList } from "./paged-list.js";
import { openPhoto } from "./photo-viewer.js";

/** @import { GroupReview, SelectionOperation } from "./group-review.js" */
/** @import { FaceGroup, LibraryFace } from "./types.js" */
/** @typedef {FaceGroup & { name?: string }} CardData With `name`, the card shows all faces of that person instead. */

const FACE_PAGE_SIZE = 60;

/** A view for `createKeyedList`. */
export class GroupCard {
  #group;
  #review;
  /** @type {PagedList<LibraryFace> | undefined} If undefined, the card shows the faces that came with the group. */
  #faceList;
  /** @type {number | undefined} The last clicked face, from which Shift-click extends the selection. */
  #anchorFaceId;
  /** @type {string | null} */
  #displayedSuggestion = null;

  #title = createElement("h2");
  #checkbox = createCheckbox(this.#title);
  #thumbnails = createElement("div", { className: "thumbnails" });
  #renderThumbnails = createKeyedList(
    this.#thumbnails,
    (/** @type {LibraryFace} */ face) => this.#createThumbnail(face),
    (face) => face.id,
  );
  #suggestionRow = createElement("div", { className: "row suggestion-row" });
  #moreButton = createButton("", () => runWithErrorBanner(() => this.#loadMoreFaces()));

  /**
   * @param {CardData} group
   * @param {GroupReview} review Holds the selection and applies changes.
   */
  constructor(group, review) {
    this.groupId = group.id;
    this.#group = group;
    this.#review = review;
    if (group.name) this.#faceList = new PagedList(FACE_PAGE_SIZE);
    const { input, label } = this.#checkbox;
    input.onchange = () => review.setSelected("groups", [group.id], input.checked);
    this.node = createElement("article", { className: "card group", tabIndex: 0 }, [
      !group.name && createElement("div", { className: "row header-row" }, label, this.#createButtonRow()),
      createElement("div", { className: "face-grid" }, this.#thumbnails, this.#moreButton),
      this.#suggestionRow,
    ]);
    this.node.onkeydown = (event) => {
      if (event.key !== " " || event.target !== this.node || group.name) return;
      event.preventDefault();
      input.click();
    };
  }

  get faces() {
    return this.#faceList?.items ?? this.#group.faces;
  }

  /** @param {CardData} group */
  update(group) {
    this.#group = group;
    this.render();
  }

  render() {
    const { id, name, size } = this.#group;
    const title = name ?? formatCount(size, "face");
    const isSelected = this.#review.selectedIds.groups.has(id);
    this.node.ariaLabel = title;
    this.node.classList.toggle("selected", isSelected);
    this.#title.textContent = title;
    this.#checkbox.input.checked = isSelected;
    this.#renderThumbnails(this.faces);
    this.#renderSuggestion();
    this.#moreButton.textContent = name ? "More" : `${size - this.faces.length} more`;
    const hasMore = this.#faceList?.hasMore ?? this.faces.length < size;
    setHidden(this.#moreButton, !hasMore, this.#thumbnails.querySelector(":scope > :last-child > .thumbnail"));
  }

  /**
   * Reload the faces, unless the card shows only those that came with the group.
   * @param {PagedList<LibraryFace>} [faceList]
   */
  async loadFaces(faceList = this.#faceList) {
    const { id, name } = this.#group;
    await faceList?.load({ path: "/api/library/faces", query: name ? { name } : { group: id } }, this.#review.signal);
    this.#faceList = faceList;
    this.render();
  }

  async #loadMoreFaces() {
    if (!this.#faceList) return this.loadFaces(new PagedList(FACE_PAGE_SIZE));
    await this.#faceList.loadMore();
    this.render();
  }

  /**
   * Create a shortcut button that applies `operation` to the whole group.
   * @param {string} text
   * @param {string} key
   * @param {SelectionOperation} operation
   * @param {Partial<HTMLButtonElement>} [properties]
   */
  #createOperationButton(text, key, operation, properties) {
    const applyOperation = () => this.#review.applyChange({ groups: [this.groupId] }, operation);
    return createShortcutButton(text, key, applyOperation, properties);
  }

  #createButtonRow() {
    /** @type {SelectionOperation} */
    const enterName = (selection) => showSelectionNameDialog(selection, this.faces[0].id);
    const nameButton = this.#createOperationButton("Name…", "N", enterName, { className: "primary" });
    if (this.faces[0]?.is_ignored) {
      return createRow(nameButton, this.#createOperationButton("Restore", "U", restoreSelection));
    }
    return createRow(
      nameButton,
      this.#createOperationButton("Ignore", "I", ignoreSelection, { title: "A stranger" }),
      this.#createOperationButton("Not a face", "X", (selection) => ignoreSelection(selection, true)),
    );
  }

  #renderSuggestion() {
    const { suggestion } = this.#group;
    if (suggestion === this.#displayedSuggestion) return;
    this.#displayedSuggestion = suggestion;
    const children = suggestion && [
      createPersonPortrait(suggestion),
      createElement("strong", {}, `Is this ${suggestion}?`),
      createRow(
        this.#createOperationButton("Yes", "Y", (selection) => nameSelection(selection, suggestion)),
        this.#createOperationButton("No", "R", (selection) => rejectSelection(selection, suggestion)),
      ),
    ];
    setChildrenAndFocus(this.#suggestionRow, this.node, children);
  }

  /**
   * Toggle the selection of `faceId`, or with `extendsRange` of every face between it and the anchor.
   * @param {number} faceId
   * @param {boolean} extendsRange
   */
  #toggleFace(faceId, extendsRange) {
    const faceIds = this.faces.map((face) => face.id);
    const index = faceIds.indexOf(faceId);
    const anchorIndex = this.faces.findIndex((face) => face.id === this.#anchorFaceId);
    const startIndex = extendsRange && anchorIndex >= 0 ? anchorIndex : index;
    this.#anchorFaceId = faceId;
    const range = faceIds.slice(Math.min(startIndex, index), Math.max(startIndex, index) + 1);
    this.#review.setSelected("faces", range, !this.#review.selectedIds.faces.has(faceId));
  }

  /** @param {LibraryFace} face */
  #createThumbnail({ id, photo, moment }) {
    const properties = { type: /** @type {const} */ ("button"), tabIndex: -1 };
    const selectButton = createElement("button", { ...properties, className: "thumbnail" }, createFacePortrait(id));
    selectButton.onclick = (event) => this.#toggleFace(id, event.shiftKey);
    const openButton =
      photo !== null && createIconButton("expand", "Open the photograph", () => openPhoto(photo, moment));
    if (openButton) openButton.tabIndex = -1; // keyboard users select the face and press O
    /** @type {(face: LibraryFace, index: number) => void} */
    const update = (_, index) => {
      selectButton.ariaLabel = `Face ${index + 1}`;
      selectButton.ariaPressed = String(this.#review.selectedIds.faces.has(id));
    };
    return { node: createElement("div", { className: "face-cell" }, selectButton, openButton), update };
  }
}
