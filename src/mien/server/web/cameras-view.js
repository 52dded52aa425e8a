// The Cameras view: each camera's video and status, above the timeline, the visitors to name or the attendance.

import { callApi, POLL_TIMEOUT_SECONDS } from "./api.js";
import { attendancePanel, loadAttendance } from "./attendance.js";
import { CameraCard } from "./camera-card.js";
import { createElement, createKeyedList, setChildren } from "./dom.js";
import { GroupReview } from "./group-review.js";
import { loadPeople } from "./names.js";
import { QuestionReview } from "./question-review.js";
import { extendFragment, getRoute, setParameters } from "./route.js";
import { VisitList } from "./visit-list.js";
import { createCameraSetupCard } from "./welcome.js";
import { createDateFilter, createSelectFilter, createTabs, createViewHeader, showPanel } from "./widgets.js";

/** @import { Query } from "./api.js" */
/** @import { ActiveVisit, CameraStatus, ConnectionStatus, LibraryCounts, View, Visit } from "./types.js" */
/** @import { SelectOption } from "./widgets.js" */

const POLL_INTERVAL_MILLISECONDS = 1000;
const UNNAMED_FILTER = "unknown"; // the gallery reserves this name
/** @type {Record<string, string>} */
const OUTPUT_LABELS = { mqtt: "MQTT", webhook: "Webhook" };

/** @type {Set<string>} Those that are watched, and those of earlier visits. */
const cameraNames = new Set();
/** @type {CameraCard[]} */
let cameraCards = [];
/** Identifies the visits in progress that the panel was loaded with. */
let displayedVisitsKey = "";
/** @type {Visit | undefined} A visit of the last group whose visits were shown. */
let groupExampleVisit;
/** @type {Promise<WakeLockSentinel | undefined> | undefined} */
let wakeLock;

const cameraList = createElement("div", { className: "camera-list" });
const renderCameraCards = createKeyedList(
  cameraList,
  (/** @type {CameraStatus} */ camera) => new CameraCard(camera),
  (camera) => camera.name,
);
const setupCard = createElement("div", { className: "welcome", hidden: true }, createCameraSetupCard());
const outputList = createElement("div", { className: "row outputs" });
const tabs = createTabs("Visits");
const visitList = new VisitList();
const personFilter = createSelectFilter("Who", "who");
const cameraFilter = createSelectFilter("Where", "camera");
const dayFilter = createDateFilter("Day", "day");
const filterBar = createElement("div", { className: "filters" }, personFilter.node, cameraFilter.node, dayFilter.node);
const groupBar = createElement("div", { className: "row filters" }, [
  "All visits of one visitor",
  createElement("a", { className: "button", href: "#cameras" }, "Show everyone"),
]);
const timelinePanel = createElement("div", {}, filterBar, groupBar, visitList.node);
const questionReview = new QuestionReview({ cameras: true });
const groupReview = new GroupReview();
const ignoredLink = createElement("a", { className: "button" });
const visitorsPanel = createElement("div", { id: "visitors" }, [
  questionReview.node,
  groupReview.node,
  createElement("div", { className: "list-footer" }, ignoredLink),
]);
const { panel } = tabs;
const visitsColumn = createElement("div", {}, tabs.node, panel);
const node = createElement("section", { id: "cameras-view", tabIndex: -1 }, [
  createViewHeader("Cameras", outputList),
  createElement("div", { className: "monitor" }, [
    createElement("div", { className: "camera-column" }, setupCard, cameraList),
    visitsColumn,
  ]),
]);

/** @param {ConnectionStatus} output */
function createOutputStatus({ name, up, problem }) {
  return createElement("p", { className: up ? "hint" : "error" }, `${OUTPUT_LABELS[name]}: ${problem ?? "working."}`);
}

/**
 * Refresh the camera cards and output statuses, and return the visits in progress.
 * @param {AbortSignal} signal
 * @returns {Promise<ActiveVisit[]>}
 */
async function refreshCameras(signal) {
  /** @type {{ cameras: CameraStatus[], outputs: ConnectionStatus[] }} */
  const { cameras, outputs } = await callApi("GET", "/api/cameras", { signal, timeoutSeconds: POLL_TIMEOUT_SECONDS });
  setupCard.hidden = cameras.length > 0;
  setChildren(outputList, outputs.map(createOutputStatus));
  cameraCards = renderCameraCards(cameras);
  for (const { name } of cameras) cameraNames.add(name);
  return cameras.flatMap(({ name, visits }) => visits.map((visit) => ({ ...visit, camera: name })));
}

/**
 * Return a value that changes with `visits`, and at midnight, when "Today" does.
 * @param {ActiveVisit[]} visits
 */
function getVisitsKey(visits) {
  return JSON.stringify([new Date().toDateString(), visits.map(({ visit, name, live }) => [visit, name, live])]);
}

/**
 * @param {string} person
 * @param {string} camera
 * @param {string} day
 */
function buildVisitQuery(person, camera, day) {
  /** @type {Query} */
  const query = person === UNNAMED_FILTER ? { unnamed: true } : { name: person || null };
  query.camera = camera || null;
  const dayStart = new Date(`${day}T00:00`);
  if (day && !Number.isNaN(dayStart.getTime())) {
    query.since = dayStart.toISOString();
    query.until = new Date(`${day}T23:59:59.999`).toISOString();
  }
  return query;
}

/**
 * Show the visits of the unnamed visitor `group`. Once the visitor has a name, show that person's visits instead.
 * @param {string} group
 * @param {AbortSignal} signal
 */
async function loadGroupVisits(group, signal) {
  await visitList.load({ group }, signal);
  if (visitList.visits.length > 0) {
    [groupExampleVisit] = visitList.visits;
    return;
  }
  // Naming moves the faces to another group.
  const name = groupExampleVisit?.group === Number(group) ? await fetchCurrentName(groupExampleVisit, signal) : null;
  setParameters({ group: null, who: name }, { replace: true });
}

/**
 * Return the name that `visit` has now, if any.
 * @param {Visit} visit
 * @param {AbortSignal} signal
 */
async function fetchCurrentName({ id, camera, time }, signal) {
  // `time` is truncated to milliseconds, so it may lie just before the visit.
  const [since, until] = [-1000, 1000].map((offset) => new Date(Date.parse(time) + offset).toISOString());
  /** @type {Visit[]} */
  const visits = await callApi("GET", "/api/events", { query: { camera, since, until }, signal });
  return visits.find((visit) => visit.id === id)?.name;
}

/**
 * @param {URLSearchParams} parameters
 * @param {ActiveVisit[]} activeVisits
 * @param {AbortSignal} signal
 */
async function loadTimeline(parameters, activeVisits, signal) {
  const group = parameters.get("group");
  groupBar.hidden = !group;
  filterBar.hidden = Boolean(group);
  if (group) return loadGroupVisits(group, signal);
  /** @type {SelectOption[]} */
  const personOptions = (await loadPeople(signal)).map(({ name }) => [name]);
  const person = parameters.get("who") ?? "";
  if (person && person !== UNNAMED_FILTER && !personOptions.some(([name]) => name === person)) {
    return setParameters({ who: null }, { replace: true });
  }
  personFilter.render(parameters, [["", "Everyone"], [UNNAMED_FILTER, "Strangers"], ...personOptions]);
  const camera = parameters.get("camera") ?? "";
  const day = dayFilter.render(parameters);
  const matchingVisits = activeVisits.filter(
    (visit) => !day && ["", visit.camera].includes(camera) && ["", visit.name ?? UNNAMED_FILTER].includes(person),
  );
  await visitList.load(buildVisitQuery(person, camera, day), signal, matchingVisits);
  for (const visit of visitList.visits) cameraNames.add(visit.camera);
  /** @type {SelectOption[]} */
  const cameraOptions = Array.from(cameraNames, (name) => [name]);
  cameraFilter.render(parameters, [["", "All cameras"], ...cameraOptions]);
}

/** @type {View["refresh"]} */
async function refresh(parameters, signal) {
  /** @type {[ActiveVisit[], LibraryCounts]} */
  const [activeVisits, counts] = await Promise.all([
    refreshCameras(signal),
    callApi("GET", "/api/library", { query: { cameras: true }, signal }),
  ]);
  visitsColumn.hidden = cameraCards.length === 0 && counts.faces === 0 && parameters.size === 0;
  const tabId = tabs.render([
    { id: "timeline", title: "Timeline" },
    { id: "visitors", title: "Visitors to name", count: counts.groups + counts.questions },
    { id: "attendance", title: "Attendance" },
  ]);
  if (tabId === "timeline") {
    await loadTimeline(parameters, activeVisits, signal);
    showPanel(panel, timelinePanel);
  } else if (tabId === "visitors") {
    const ignored = parameters.has("ignored");
    ignoredLink.href = extendFragment({ ignored: ignored ? null : 1 });
    ignoredLink.textContent = ignored ? "Show the visitors to name" : "Show ignored visitors";
    questionReview.node.hidden = ignored || counts.questions === 0;
    await Promise.all([questionReview.load(signal), groupReview.loadGroups({ cameras: true, ignored }, signal)]);
    showPanel(panel, visitorsPanel);
  } else {
    await loadAttendance(parameters, signal);
    showPanel(panel, attendancePanel);
  }
  displayedVisitsKey = getVisitsKey(activeVisits);
}

/** Keep the screen on while a camera fills it. Browsers allow this only on secure pages, and may refuse. */
async function updateWakeLock() {
  const isNeeded = getRoute().parameters.has("expand") && !document.hidden;
  const previousLock = wakeLock;
  wakeLock = isNeeded ? navigator.wakeLock?.request().catch(() => undefined) : undefined;
  await (await previousLock)?.release();
}

addEventListener("hashchange", updateWakeLock);
document.addEventListener("visibilitychange", () => {
  for (const card of cameraCards) card.updateStream();
  updateWakeLock();
});
updateWakeLock();

/** @type {View} */
export const camerasView = {
  node,
  refresh,
  pollIntervalMilliseconds: POLL_INTERVAL_MILLISECONDS,
  poll: async (signal) => getVisitsKey(await refreshCameras(signal)) !== displayedVisitsKey,
  markOutdated() {
    for (const card of cameraCards) card.markOutdated();
  },
};
