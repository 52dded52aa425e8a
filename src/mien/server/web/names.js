// Looking up people by name, and the dialog that asks for a name.

import { callApi } from "./api.js";
import { showConfirmation, showDialog } from "./dialogs.js";
import { createButton, createElement, createField, createHint, createKeyedList } from "./dom.js";
import { ApiError, catchStatus } from "./errors.js";
import { createFigure, createPersonPortrait } from "./images.js";

/** @import { DialogOptions } from "./dialogs.js" */
/** @import { Change, Child, GalleryRecord, ImageFactory, LibraryPerson, NameChoice, Person } from "./types.js" */

/**
 * @typedef {object} NameDialogOptions
 * @property {string} title
 * @property {Child[]} [body]
 * @property {string} [confirmLabel]
 * @property {ImageFactory} [createCrop] Returns the face that is being named.
 * @property {string} [currentName]
 * @property {DialogOptions["alternatives"]} [alternatives]
 * @property {() => boolean} [isRename] If it returns true, a name that is taken is not confirmed here, but as a merge.
 */

const MAX_SUGGESTIONS = 8;
const MAX_NAME_LENGTH = 200;
/** @type {Record<string, string>} Letters that NFKD does not decompose into a base letter and a combining mark. */
const LETTER_FOLDING = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ð: "d", þ: "th", ı: "i", ħ: "h", ς: "σ" };
/** @type {(Person & { normalizedName: string })[]} */
let cachedPeople = [];

/**
 * Return `text` in lower case, without diacritics or apostrophes.
 * @param {string} text
 */
function normalizeText(text) {
  const letters = text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\p{M}'’]/gu, "");
  return letters.replace(/./gu, (letter) => LETTER_FOLDING[letter] ?? letter);
}

/**
 * Fetch the gallery's people, and cache them for `searchPeople`.
 * @param {AbortSignal} [signal]
 */
export async function loadPeople(signal) {
  /** @type {Person[]} */
  const people = await callApi("GET", "/api/people", { signal });
  cachedPeople = people.map((person) => ({ ...person, normalizedName: normalizeText(person.name) }));
  return people;
}

/**
 * Return the number of library files that show each person, by name.
 * @param {AbortSignal} signal
 */
export async function loadFileCounts(signal) {
  /** @type {LibraryPerson[]} */
  const people = await callApi("GET", "/api/library/people", { signal });
  return new Map(people.map(({ name, files }) => [name, files]));
}

/**
 * Create a button with the portrait and the `name` of a person.
 * @param {string} name
 * @param {() => unknown} action
 */
export function createPersonChip(name, action) {
  return createButton([createPersonPortrait(name), createElement("span", {}, name)], action);
}

/**
 * Return the cached people whose names contain every word of `query`, ignoring order, case and diacritics.
 * @param {string} query
 * @returns {Person[]}
 */
export function searchPeople(query) {
  const words = normalizeText(query).split(/[\s,.-]+/);
  return cachedPeople.filter((person) => words.every((word) => person.normalizedName.includes(word)));
}

/**
 * Return an enrolled face of the person whom the server matches to `name`, which has the gallery's spelling.
 * @param {string} name
 * @returns {Promise<GalleryRecord | undefined>}
 */
async function findEnrolledFace(name) {
  const response = await callApi("GET", "/api/faces", { query: { name, limit: 1 } }).catch(catchStatus(404));
  return response instanceof ApiError ? undefined : response[0];
}

/**
 * Create a dialog body that shows two images side by side, above `text`. The first is left out if it is undefined.
 * @param {[image: HTMLElement | undefined, caption: string]} first
 * @param {[image: HTMLElement, caption: string]} second
 * @param {string} text
 */
export function createFaceComparison([firstImage, firstCaption], second, text) {
  const figures = [firstImage && createFigure(firstImage, firstCaption), createFigure(...second)];
  return [createElement("div", { className: "row face-crops" }, figures), createHint(text)];
}

/**
 * Create a name input above the known people who match it. It is usable before the people are loaded.
 * @param {string} currentName
 * @param {(name: string) => void} onSelect Called when one of the people is pressed.
 */
function createNameField(currentName, onSelect) {
  const { input, label } = createField("Name", { value: currentName, maxLength: MAX_NAME_LENGTH, autofocus: true });
  const suggestions = createElement("div", { className: "row chips", role: "group", ariaLabel: "Known people" });
  const renderChips = createKeyedList(
    suggestions,
    (/** @type {Person} */ { name }) => ({ node: createPersonChip(name, () => onSelect(name)) }),
    ({ name }) => name,
  );

  function renderSuggestions() {
    const people = searchPeople(input.value === currentName ? "" : input.value)
      .filter(({ name }) => name !== currentName)
      .sort((first, second) => second.faces - first.faces);
    renderChips(people.slice(0, MAX_SUGGESTIONS));
  }

  input.onfocus = () => input.select();
  input.oninput = renderSuggestions;
  renderSuggestions();
  loadPeople().then(renderSuggestions, () => {}); // submitting the name reports an unavailable server
  return { input, label, suggestions };
}

/**
 * Ask for a name and run `action`, as `showDialog` does. Typing another person's name needs confirmation;
 * pressing their portrait does not.
 * @param {NameDialogOptions} options
 * @param {(choice: NameChoice) => Promise<Change | undefined>} action
 */
export async function showNameDialog(options, action) {
  const { title, body = [], confirmLabel = "Save", createCrop, currentName = "", alternatives, isRename } = options;
  /** @type {string | undefined} */
  let selectedName;
  const { input, label, suggestions } = createNameField(currentName, (name) => {
    selectedName = name;
    input.value = name;
    if (createCrop) input.form?.requestSubmit(); // without a face, the dialog has other fields to fill in
  });
  const crop = createCrop && createElement("div", { className: "row face-crops" }, await createCrop());

  /** @param {string} name */
  async function confirmExistingName(name) {
    const text = "If this is someone else of the same name, cancel and make the names differ.";
    return showConfirmation({
      title: `Mien knows ${name} already. Is this the same person?`,
      body: createFaceComparison([await createCrop?.(), "This face"], [createPersonPortrait(name), name], text),
      confirmLabel: "Same person",
    });
  }

  return showDialog(
    { title, confirmLabel, alternatives, body: [crop, label, suggestions, ...body] },
    async (context) => {
      const typedName = input.value.trim();
      const enrolledFace = await findEnrolledFace(typedName);
      const name = enrolledFace?.name ?? typedName;
      const isConfirmed = name === currentName || name === selectedName;
      const needsConfirmation = enrolledFace && !isConfirmed && !isRename?.() && !context.signal.aborted;
      if (needsConfirmation && !(await confirmExistingName(name))) return undefined;
      if (context.signal.aborted) return undefined;
      return action({ ...context, name, typedName });
    },
  );
}
