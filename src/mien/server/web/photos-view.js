// The Photos view: the library by month, filtered by people, by date range or by a face.

import { refreshActiveView } from "./active-view.js";
import { callApi } from "./api.js";
import { showConfirmation } from "./dialogs.js";
import {
  createButton,
  createElement,
  createField,
  createIconButton,
  createKeyedList,
  createLabeledIconButton,
  setChildren,
} from "./dom.js";
import { UserError } from "./errors.js";
import { openFilePicker, registerDropTarget } from "./file-input.js";
import { createFacePortrait, cropFace, loadPreview } from "./images.js";
import { createLibraryButtons, getLibraryState } from "./library-status.js";
import { createPersonChip, loadFileCounts, loadPeople, searchPeople } from "./names.js";
import { PhotoGrid } from "./photo-grid.js";
import { createExportButton } from "./photos.js";
import { getRoute, setParameters } from "./route.js";
import { createLibraryCard } from "./welcome.js";
import { createDateFilter, createMenu, createViewHeader, REVERSED_RANGE_MESSAGE } from "./widgets.js";

/** @import { Detections, FaceForm, LibraryCounts, View } from "./types.js" */

const MAX_SUGGESTED_NAMES = 12;
/** The value of the `like` parameter for `uploadedFace`, which a URL cannot hold. */
const UPLOAD_MARKER = "upload";

/** @type {Map<string, number>} */
let fileCountsByName = new Map();
/** @type {{ crop: HTMLElement, form: FaceForm } | undefined} */
let uploadedFace;

const grid = new PhotoGrid();
const nameField = createField("People", {
  type: "search",
  required: false,
  placeholder: "Type a name",
  oninput: renderNameChips,
});
const sinceFilter = createDateFilter("From", "since");
const untilFilter = createDateFilter("To", "until");
const dateFilters = createElement("div", { className: "date-range" }, sinceFilter.node, untilFilter.node);
const datesButton = createIconButton("calendar", "Dates", () => setDatesOpen(datesButton.ariaExpanded !== "true"));
const uploadButton = createLabeledIconButton("identify", "Find a face…", () =>
  openFilePicker({ multiple: false }, searchByUpload),
);
const filterBar = createElement("div", { className: "filters photo-filters" }, [
  nameField.label,
  datesButton,
  dateFilters,
  uploadButton,
]);
const chipList = createElement("div", { className: "row chips", role: "group", ariaLabel: "People to look for" });
const renderChips = createKeyedList(chipList, createNameChip, (name) => name);
const queryCrop = createElement("span");
const clearButton = createButton("Clear", () => setParameters({ like: null }));
const queryFaceRow = createElement("div", { className: "row query-face" }, queryCrop, "Like this face", clearButton);
const facelessRow = createElement("div", { className: "row query-face" }, [
  "Mien found no face in these. Open one to mark a face that it missed.",
  createButton("Clear", () => setParameters({ faceless: null })),
]);
const resultSummary = createElement("p", { className: "hint empty", role: "status" });
const exportButton = createExportButton(() => buildQuery(getRoute().parameters));
const reviewLink = createElement("a", { className: "button", href: "#review" }, "Review groups");
const facelessLink = createElement("a", { className: "button", href: "#photos?faceless=1" }, "Photos without faces");
const menu = createMenu(reviewLink, facelessLink, createLibraryButtons());
const header = createViewHeader("Photos", exportButton, menu);
const emptyCard = createElement("div", { className: "welcome", hidden: true }, createLibraryCard());
const content = createElement(
  "div",
  { hidden: true },
  filterBar,
  chipList,
  queryFaceRow,
  facelessRow,
  resultSummary,
  grid.node,
);
const node = createElement("section", { id: "photos-view" }, header, emptyCard, content);

/** @param {boolean} isOpen Whether a narrow screen shows the date inputs. A wide one always does. */
function setDatesOpen(isOpen) {
  datesButton.ariaExpanded = String(isOpen);
}

function getSelectedNames() {
  return getRoute().parameters.getAll("name");
}

/** @param {string} name */
function createNameChip(name) {
  const chip = createPersonChip(name, () => toggleName(name));

  function update() {
    chip.ariaPressed = String(getSelectedNames().includes(name));
  }

  return { node: chip, update };
}

/** Return the names that match the input, or without input those in the library, by descending file count. */
function getSuggestedNames() {
  const query = nameField.input.value;
  return searchPeople(query)
    .map(({ name }) => name)
    .filter((name) => query || fileCountsByName.has(name))
    .sort((first, second) => (fileCountsByName.get(second) ?? 0) - (fileCountsByName.get(first) ?? 0))
    .slice(0, MAX_SUGGESTED_NAMES);
}

function renderNameChips() {
  const suggestedNames = getSuggestedNames();
  renderChips([...getSelectedNames().filter((name) => !suggestedNames.includes(name)), ...suggestedNames]);
  nameField.input.ariaInvalid = nameField.input.value && suggestedNames.length === 0 ? "true" : null;
}

/** @param {string} name */
function toggleName(name) {
  nameField.input.value = "";
  setParameters({ name: [...new Set(getSelectedNames()).symmetricDifference(new Set([name]))], faceless: null });
}

/**
 * Ask the user to select one of `crops`, and return its index, or undefined if they cancel.
 * @param {HTMLElement[]} crops
 */
async function promptForFaceIndex(crops) {
  const radios = crops.map((_, index) =>
    createElement("input", { type: "radio", name: "face", checked: index === 0, ariaLabel: `Face ${index + 1}` }),
  );
  const labels = radios.map((radio, index) => createElement("label", {}, crops[index], radio));
  const body = [createElement("div", { className: "row face-crops" }, labels)];
  const isConfirmed = await showConfirmation({ title: "Which face?", body, confirmLabel: "Search" });
  return isConfirmed ? radios.findIndex((radio) => radio.checked) : undefined;
}

/** @param {File[]} files Only the first is used. */
async function searchByUpload([image]) {
  /** @type {Detections} */
  const { width, faces } = await callApi("POST", "/api/detect", { form: { image } });
  if (faces.length === 0) {
    throw new UserError(`${image.name} shows no face; use a picture in which it is larger or clearer.`);
  }
  const preview = await loadPreview(image);
  const crops = faces.map(({ box }) => cropFace(preview, width, box));
  const faceIndex = faces.length > 1 ? await promptForFaceIndex(crops) : 0;
  if (faceIndex === undefined) return;
  uploadedFace = { crop: crops[faceIndex], form: { image, face: faceIndex } };
  // The name filter is cleared, because it would exclude most results.
  setParameters({ like: UPLOAD_MARKER, name: null, faceless: null });
  applyParameters(getRoute().parameters);
  await refreshActiveView();
}

/** @param {URLSearchParams} parameters */
function buildQuery(parameters) {
  const like = parameters.get("like");
  return {
    name: parameters.getAll("name"),
    since: parameters.get("since"),
    until: parameters.get("until"),
    like: like === UPLOAD_MARKER ? null : like,
    faceless: parameters.has("faceless") || null,
  };
}

/** @param {URLSearchParams} parameters */
function getUploadedFace(parameters) {
  return parameters.get("like") === UPLOAD_MARKER ? uploadedFace : undefined;
}

/** @param {URLSearchParams} parameters */
function applyParameters(parameters) {
  const { like } = buildQuery(parameters);
  const crop = like ? createFacePortrait(Number(like)) : getUploadedFace(parameters)?.crop;
  setChildren(queryCrop, crop);
  queryFaceRow.hidden = !crop;
  facelessRow.hidden = !parameters.has("faceless");
  exportButton.hidden = true;
  const dates = [sinceFilter.render(parameters), untilFilter.render(parameters)];
  setDatesOpen(dates.some(Boolean) || dateFilters.contains(document.activeElement));
  renderNameChips();
}

/** @type {View["refresh"]} */
async function refresh(parameters, signal) {
  /** @type {[LibraryCounts, Map<string, number>, { name: string }[]]} */
  const [counts, fileCounts, people] = await Promise.all([
    callApi("GET", "/api/library", { signal }),
    loadFileCounts(signal),
    loadPeople(signal),
  ]);
  const { directories, isIndexing } = getLibraryState();
  const hasLibrary = counts.files > 0 || directories.length > 0;
  emptyCard.hidden = hasLibrary;
  content.hidden = !hasLibrary;
  menu.hidden = !hasLibrary;
  fileCountsByName = fileCounts;
  const query = buildQuery(parameters);
  const existingNames = query.name.filter((name) => people.some((person) => person.name === name));
  if (existingNames.length < query.name.length) {
    setParameters({ name: existingNames }, { replace: true });
    return;
  }
  renderNameChips();
  if (query.since && query.until && query.until < query.since) {
    grid.clear();
    resultSummary.textContent = REVERSED_RANGE_MESSAGE;
    return;
  }
  const form = getUploadedFace(parameters)?.form;
  await grid.load({ query, form }, signal);
  const isFiltered = query.name.length > 0 || query.since || query.until || query.like;
  exportButton.hidden = !isFiltered || Boolean(form || query.faceless) || grid.photos.length === 0;
  if (counts.files === 0) {
    resultSummary.textContent = `${isIndexing ? "Reading" : "There are no photographs in"} ${directories.join(", ")}.`;
    return;
  }
  const suffix = query.name.length > 1 ? " with all of these people" : "";
  resultSummary.textContent = grid.photos.length > 0 ? "" : `Nothing was found${suffix}.`;
}

registerDropTarget(document.documentElement, searchByUpload, () => node.isConnected);
nameField.input.onkeydown = ({ key }) => {
  if (key !== "Enter" || !nameField.input.value) return;
  const [firstName] = getSuggestedNames();
  if (firstName) toggleName(firstName);
};

/** @type {View} */
export const photosView = { node, applyParameters, refresh };
