// The People view: a wall of portraits, with named people first and then the unnamed groups by size.

import { callApi } from "./api.js";
import { createChangeButton } from "./changes.js";
import { createElement, createHint, createKeyedList, setChildren } from "./dom.js";
import { showEnrollmentDialog } from "./enrollment.js";
import { formatCount } from "./formatting.js";
import { GroupList } from "./group-list.js";
import { createFacePortrait, createPersonPortrait } from "./images.js";
import { showSelectionNameDialog } from "./library-changes.js";
import { getLibraryState } from "./library-status.js";
import { loadFileCounts, loadPeople, searchPeople } from "./names.js";
import { buildFragment, getRoute, setParameters } from "./route.js";
import { createWelcomeCards } from "./welcome.js";
import { createScrollSentinel, createViewHeader } from "./widgets.js";

/** @import { FaceGroup, LibraryCounts, Person, View } from "./types.js" */
/** @typedef {Person & { files: number }} PersonSummary */

const PEOPLE_PAGE_SIZE = 120;

/** @type {Map<string, number>} */
let fileCountsByName = new Map();
let peopleLimit = PEOPLE_PAGE_SIZE;

const searchInput = createElement("input", {
  type: "search",
  ariaLabel: "Find a person",
  placeholder: "Find a person",
});
const addButton = createChangeButton("Add a person", () => showEnrollmentDialog());
const peopleWall = createElement("div", { className: "wall", id: "people-wall" });
const renderPeopleTiles = createKeyedList(peopleWall, createPersonTile, ({ name }) => name);
const peopleSentinel = createScrollSentinel(async () => {
  peopleLimit += PEOPLE_PAGE_SIZE;
  renderPeople();
});
const noMatchHint = createElement("p", { className: "hint empty", hidden: true }, "No one has such a name.");
const libraryHint = createElement("p", { className: "hint empty" });
const questionsLink = createElement("a", { className: "button primary", href: "#review?tab=questions" });
const groupWall = createElement("div", { className: "wall", id: "group-wall" });
const renderGroupTiles = createKeyedList(groupWall, createGroupTile, ({ id, faces }) => `${id} ${faces[0]?.id}`);
const groupList = new GroupList(renderGroupTiles);
const reviewLink = createElement("a", { className: "button", href: "#review" }, "Review groups");
const groupSection = createElement("section", { tabIndex: -1 }, [
  createElement("div", { className: "view-header" }, createElement("h2", {}, "Without a name"), reviewLink),
  groupWall,
  groupList.footer,
]);
const content = createElement("div", { hidden: true }, [
  createViewHeader("People", searchInput, addButton, questionsLink),
  libraryHint,
  noMatchHint,
  peopleWall,
  peopleSentinel.node,
  groupSection,
]);
const welcome = createElement("div", { hidden: true }, [
  createViewHeader("Welcome to Mien"),
  createElement("div", { className: "welcome" }, createWelcomeCards()),
]);
const node = createElement("section", { id: "people-view", tabIndex: -1 }, content, welcome);

/** @param {PersonSummary} initialPerson */
function createPersonTile({ name }) {
  const portraitContainer = createElement("span");
  const countHint = createHint("");
  const children = [portraitContainer, createElement("h2", {}, name), countHint];
  const link = createElement("a", { className: "person", href: buildFragment("person", { name }) }, children);
  let displayedFaceCount = -1;

  /** @param {PersonSummary} person */
  function update({ faces, files }) {
    if (faces !== displayedFaceCount) setChildren(portraitContainer, createPersonPortrait(name));
    displayedFaceCount = faces;
    countHint.textContent = files > 0 ? formatCount(files, "photo") : `${formatCount(faces, "picture")} enrolled`;
  }

  return { node: link, update };
}

/** @param {FaceGroup} group */
function createGroupTile({ id, faces }) {
  const link = createElement("a", { href: buildFragment("review", { group: id }) }, createFacePortrait(faces[0].id));
  const nameButton = createChangeButton("Add a name", () => showSelectionNameDialog({ groups: [id] }, faces[0].id), {
    className: "link",
  });
  const suggestionLink = createElement("a", { className: "suggestion", href: link.href });
  const countHint = createHint("");

  /** @param {FaceGroup} group */
  function update({ size, suggestion }) {
    countHint.textContent = formatCount(size, "face");
    link.ariaLabel = `Group of ${countHint.textContent}`;
    suggestionLink.textContent = `Is this ${suggestion}?`;
    suggestionLink.hidden = !suggestion;
    nameButton.hidden = Boolean(suggestion);
  }

  const children = [link, nameButton, suggestionLink, countHint];
  return { node: createElement("div", { className: "unnamed", tabIndex: -1 }, children), update };
}

function renderPeople() {
  const searchText = getRoute().parameters.get("search") ?? "";
  const people = searchPeople(searchText)
    .map((person) => ({ ...person, files: fileCountsByName.get(person.name) ?? 0 }))
    .sort((first, second) => second.files - first.files);
  renderPeopleTiles(people.slice(0, peopleLimit));
  peopleSentinel.update(people.length > peopleLimit);
  noMatchHint.hidden = people.length > 0 || !searchText;
}

/** @param {URLSearchParams} parameters */
function applyParameters(parameters) {
  const searchText = parameters.get("search") ?? "";
  if (searchInput.value !== searchText) searchInput.value = searchText;
  renderPeople();
}

/** @type {View["refresh"]} */
async function refresh(parameters, signal) {
  /** @type {[Person[], Map<string, number>, LibraryCounts]} */
  const [people, fileCounts, counts] = await Promise.all([
    loadPeople(signal),
    loadFileCounts(signal),
    callApi("GET", "/api/library", { signal }),
  ]);
  fileCountsByName = fileCounts;
  const { directories, isIndexing } = getLibraryState();
  content.hidden = people.length === 0 && counts.files === 0 && directories.length === 0;
  libraryHint.hidden = people.length > 0 || counts.groups > 0;
  libraryHint.textContent = isIndexing
    ? "Mien is reading your photographs. People appear here as it groups their faces."
    : "No faces are waiting for a name. New photographs are read as they arrive.";
  welcome.hidden = !content.hidden;
  questionsLink.hidden = counts.questions === 0;
  questionsLink.textContent = formatCount(counts.questions, "question");
  groupSection.hidden = counts.groups === 0 || parameters.has("search");
  renderPeople();
  if (!groupSection.hidden) await groupList.load({ totalCount: counts.groups }, signal);
}

searchInput.oninput = () => setParameters({ search: searchInput.value }, { replace: true });

/** @type {View} */
export const peopleView = { node, applyParameters, refresh };
