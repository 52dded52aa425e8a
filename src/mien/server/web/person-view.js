// One person: their photographs, visits, recognised faces, enrolled images and corrections.

import { callApi } from "./api.js";
import { createChangeButton } from "./changes.js";
import { createElement, createHint, createKeyedList, createRow, isFormDialogOpen, setChildren } from "./dom.js";
import { showEnrollmentDialog } from "./enrollment.js";
import { formatCount } from "./formatting.js";
import { GroupReview } from "./group-review.js";
import { createGalleryCrop, createPersonPortrait } from "./images.js";
import { loadFileCounts, loadPeople } from "./names.js";
import { PagedList } from "./paged-list.js";
import { showFaceDialog, showForgetDialog, showRejectionDialog, showRenameDialog } from "./person-dialogs.js";
import { PhotoGrid } from "./photo-grid.js";
import { createExportButton } from "./photos.js";
import { getRoute, navigate } from "./route.js";
import { VisitList } from "./visit-list.js";
import { createMenu, createScrollSentinel, createTabs, showPanel } from "./widgets.js";

/** @import { Change, GalleryRecord, View, Visit } from "./types.js" */

const FACE_PAGE_SIZE = 60;

/** @type {PagedList<GalleryRecord>} */
const enrolledFaces = new PagedList(FACE_PAGE_SIZE);
const grid = new PhotoGrid();
const visitList = new VisitList();
const faceReview = new GroupReview();
const tabs = createTabs("About this person", "name");
const portraitContainer = createElement("div");
const heading = createElement("h1");
const summary = createHint("");
const exportButton = createExportButton(() => ({ name: getName() }));
const actions = createRow(
  exportButton,
  createMenu(
    createChangeButton("Add pictures…", () => showEnrollmentDialog(getName())),
    createChangeButton("Rename or merge…", () => showRenameDialog(getName())),
    createChangeButton("Forget…", () => showForgetDialog(getName()), { className: "danger" }),
  ),
);
const faceRow = createThumbnailRow("faces", (position) => `Picture ${position} of ${getName()}`, showFaceDialog);
const faceSentinel = createScrollSentinel(() => enrolledFaces.loadMore().then(renderEnrolledFaces));
const rejectionRow = createThumbnailRow(
  "rejections",
  (position) => `Face ${position} that is not ${getName()}`,
  showRejectionDialog,
);
const rejectionSection = createElement("section", {}, [
  createElement("h2", {}, "Corrections"),
  createHint("You marked these faces “Not this person”."),
  rejectionRow.node,
]);
const enrolledHint = createHint("");
const enrolledPanel = createElement("div", { className: "enrolled", tabIndex: -1 }, [
  enrolledHint,
  faceRow.node,
  faceSentinel.node,
  rejectionSection,
]);
const { panel } = tabs;
const header = createElement("div", { className: "person-header" }, [
  portraitContainer,
  createElement("div", {}, heading, summary),
  actions,
]);
const node = createElement("section", { id: "person-view" }, header, tabs.node, panel);
let displayedFaceCount = -1;

function getName() {
  return getRoute().parameters.get("name") ?? "";
}

/**
 * Create a row of thumbnail buttons for records of `collection`.
 * @param {"faces" | "rejections"} collection
 * @param {(position: number) => string} formatLabel `position` starts at 1.
 * @param {(record: GalleryRecord) => Promise<Change | undefined>} editRecord
 */
function createThumbnailRow(collection, formatLabel, editRecord) {
  /** @param {GalleryRecord} initialRecord */
  function createThumbnail(initialRecord) {
    let record = initialRecord;
    const button = createChangeButton("", () => editRecord(record), { className: "thumbnail" });
    return {
      node: setChildren(button, createGalleryCrop(record.id, collection)),
      /** @type {(record: GalleryRecord, index: number) => void} */
      update(updatedRecord, index) {
        record = updatedRecord;
        button.ariaLabel = formatLabel(index + 1);
      },
    };
  }

  const row = createElement("div", { className: "face-grid" });
  return { node: row, render: createKeyedList(row, createThumbnail, (record) => record.id) };
}

function renderEnrolledFaces() {
  faceRow.render(enrolledFaces.items);
  faceSentinel.update(enrolledFaces.hasMore);
  enrolledHint.textContent =
    enrolledFaces.items.length > 0
      ? "Mien recognises this person from these pictures. Press one to move or remove it."
      : "There are no pictures, so Mien cannot recognise this person.";
}

/** @type {Record<string, (name: string, signal: AbortSignal) => Promise<HTMLElement>>} By tab id. */
const PANEL_LOADERS = {
  photos: (name, signal) => grid.load({ query: { name } }, signal).then(() => grid.node),
  visits: (name, signal) => visitList.load({ name }, signal).then(() => visitList.node),
  faces: (name, signal) => faceReview.loadPerson(name, signal).then(() => faceReview.node),
  async enrolled(name, signal) {
    const [rejections] = await Promise.all([
      callApi("GET", "/api/rejections", { query: { name }, signal }),
      enrolledFaces.load({ path: "/api/faces", query: { name } }, signal),
    ]);
    renderEnrolledFaces();
    rejectionRow.render(rejections);
    rejectionSection.hidden = rejections.length === 0;
    return enrolledPanel;
  },
};

/** Remove the previous person's content, so that it never appears under this name. */
function applyParameters() {
  if (heading.textContent === getName()) return;
  heading.textContent = getName();
  displayedFaceCount = -1;
  exportButton.hidden = true;
  for (const element of [portraitContainer, summary, panel]) setChildren(element);
}

/** @type {View["refresh"]} */
async function refresh(_, signal) {
  const name = getName();
  const [people, fileCounts] = await Promise.all([loadPeople(signal), loadFileCounts(signal)]);
  const person = people.find((candidate) => candidate.name === name);
  if (!person) {
    // The dialog of a rename in progress navigates to the new name.
    if (!isFormDialogOpen()) navigate("#people", { replace: true });
    return;
  }
  /** @type {Visit[]} */
  const [lastVisit] = await callApi("GET", "/api/events", { query: { name, limit: 1 }, signal });
  const fileCount = fileCounts.get(name) ?? 0;
  if (person.faces !== displayedFaceCount) setChildren(portraitContainer, createPersonPortrait(name));
  displayedFaceCount = person.faces;
  exportButton.hidden = fileCount === 0;
  const facts = [
    fileCount > 0 && formatCount(fileCount, "photo"),
    `${formatCount(person.faces, "picture")} enrolled`,
    lastVisit && `last visit ${new Date(lastVisit.time).toLocaleDateString(undefined, { dateStyle: "medium" })}`,
  ];
  summary.textContent = facts.filter(Boolean).join(" · ");
  const availableTabs = [
    fileCount > 0 && { id: "photos", title: "Photos" },
    lastVisit && { id: "visits", title: "Visits" },
    fileCount > 0 && { id: "faces", title: "Check faces" },
    { id: "enrolled", title: "Enrolled" },
  ];
  const tabId = tabs.render(availableTabs.filter((tab) => !!tab));
  showPanel(panel, await PANEL_LOADERS[tabId](name, signal));
}

/** @type {View} */
export const personView = { node, applyParameters, refresh };
