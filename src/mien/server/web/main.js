// The entry point: routes the URL fragment to a view, and to the photo viewer above it.

import { accessView } from "./access-view.js";
import { setActiveView } from "./active-view.js";
import { callApi } from "./api.js";
import { consumeKeyFromUrl, hasKeyInUrl } from "./api-key.js";
import { camerasView } from "./cameras-view.js";
import { compareView } from "./compare-view.js";
import { getElement, setChildren } from "./dom.js";
import { identifyView } from "./identify-view.js";
import { peopleView } from "./people-view.js";
import { personView } from "./person-view.js";
import { syncPhotoViewer, VIEWER_PARAMETERS } from "./photo-viewer.js";
import { photosView } from "./photos-view.js";
import { reviewView } from "./review-view.js";
import { buildFragment, getRoute, navigate } from "./route.js";

/** @import { LibraryCounts, Person, View } from "./types.js" */

/** @type {Record<string, View>} */
const VIEWS = {
  people: peopleView,
  person: personView,
  review: reviewView,
  photos: photosView,
  cameras: camerasView,
  identify: identifyView,
  compare: compareView,
  access: accessView,
};
/** @type {Record<string, string>} The navigation link that is marked, for the views that have none. */
const PARENT_VIEW_NAMES = { person: "people", review: "people" };

/** @type {View} Redirects to the view that fits what the server is used for. */
const startView = {
  node: document.createElement("div"),
  async refresh(_, signal) {
    /** @type {[LibraryCounts, { cameras: unknown[] }, Person[]]} */
    const [counts, { cameras }, people] = await Promise.all([
      callApi("GET", "/api/library", { signal }),
      callApi("GET", "/api/cameras", { signal }),
      callApi("GET", "/api/people", { signal }),
    ]);
    const isOnlyGallery = counts.files === 0 && people.length > 0;
    if (cameras.length > 0) navigate("#cameras", { replace: true });
    else navigate(isOnlyGallery ? "#identify" : "#people", { replace: true });
  },
};

const mainElement = getElement("view");
/** @type {Map<View, number>} */
const scrollPositions = new Map();
/** @type {{ view: View, fragment: string } | undefined} `fragment` excludes the photo viewer's parameters. */
let current;

/**
 * @param {View} view
 * @param {string} viewName
 */
function mountView(view, viewName) {
  if (current) scrollPositions.set(current.view, scrollY);
  const linkFragment = `#${PARENT_VIEW_NAMES[viewName] ?? viewName}`;
  for (const link of document.querySelectorAll("body > header a:not(.brand)")) {
    link.ariaCurrent = link.getAttribute("href") === linkFragment ? "page" : null;
  }
  const hadFocus = mainElement.contains(document.activeElement);
  setChildren(mainElement, view.node);
  if (hadFocus) mainElement.focus({ preventScroll: true });
  scrollTo(0, view === peopleView || view === photosView ? (scrollPositions.get(view) ?? 0) : 0);
}

function showRoute() {
  const { viewName, parameters } = getRoute();
  const view = Object.hasOwn(VIEWS, viewName) ? VIEWS[viewName] : startView;
  const fragment = buildFragment(
    viewName,
    Object.fromEntries(VIEWER_PARAMETERS.map((name) => [name, null])),
    parameters,
  );
  if (view !== current?.view) mountView(view, viewName);
  if (fragment !== current?.fragment) {
    current = { view, fragment };
    view.applyParameters?.(parameters);
    document.title = [view.node.querySelector("h1")?.textContent, "Mien"].filter(Boolean).join(" · ");
    setActiveView(view);
  }
  syncPhotoViewer();
}

function handleNavigation() {
  if (!hasKeyInUrl()) {
    showRoute();
    return;
  }
  consumeKeyFromUrl().finally(() => {
    if (current) current.fragment = ""; // refresh even if the route is unchanged
    showRoute();
  });
}

history.scrollRestoration = "manual";
addEventListener("hashchange", handleNavigation);
// By default the browser navigates to a file that is dropped outside a drop target.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
handleNavigation();
