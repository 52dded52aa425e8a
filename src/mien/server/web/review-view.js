// The Review view: the library's unnamed groups, doubtful matches and ignored groups.

import { callApi } from "./api.js";
import { createElement } from "./dom.js";
import { GroupReview } from "./group-review.js";
import { QuestionReview } from "./question-review.js";
import { createTabs, createViewHeader, showPanel } from "./widgets.js";

/** @import { LibraryCounts, View } from "./types.js" */

const groupReview = new GroupReview();
const questionReview = new QuestionReview({ cameras: false });
const tabs = createTabs("What to review");
const { panel } = tabs;
const node = createElement("section", { id: "review-view" }, createViewHeader("Review"), tabs.node, panel);

/** @type {View["refresh"]} */
async function refresh(parameters, signal) {
  /** @type {LibraryCounts} */
  const counts = await callApi("GET", "/api/library", { signal });
  const tabId = tabs.render([
    { id: "groups", title: "Groups", count: counts.groups },
    { id: "questions", title: "Questions", count: counts.questions },
    { id: "ignored", title: "Ignored" },
  ]);
  const groupId = Number(parameters.get("group"));
  if (tabId === "questions") await questionReview.load(signal);
  else if (tabId === "ignored") await groupReview.loadGroups({ ignored: true }, signal);
  else await groupReview.loadGroups({ totalCount: counts.groups, groupId }, signal);
  showPanel(panel, tabId === "questions" ? questionReview.node : groupReview.node);
}

/** @type {View} */
export const reviewView = { node, refresh };
