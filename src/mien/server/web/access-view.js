// The Access view: named API keys, and the audit log.

import { callApi } from "./api.js";
import { createChangeButton } from "./changes.js";
import { showDialog, showInformation } from "./dialogs.js";
import { createCheckbox, createElement, createField, createHint } from "./dom.js";
import { UserError } from "./errors.js";
import { formatDateTime } from "./formatting.js";
import { PagedList } from "./paged-list.js";
import { createScrollSentinel, createTable, createTabs, createViewHeader, showPanel } from "./widgets.js";

/** @import { ApiKey, AuditEntry, OpenApiDocument, View } from "./types.js" */

const AUDIT_PAGE_SIZE = 100;
const MAX_KEY_NAME_LENGTH = 64;
const SCOPE_DESCRIPTIONS = {
  "check-in": "record a visit from a kiosk",
  identify: "name the faces in an image",
  read: "see people, photographs and visits",
  admin: "change and erase anything",
};

/** @type {PagedList<AuditEntry>} */
const auditEntries = new PagedList(AUDIT_PAGE_SIZE);
/** @type {Awaited<ReturnType<typeof fetchApiRoutes>>} */
let apiRoutes = [];
const keyTable = createTable("Keys", ["Name", "Scopes", "Created", ""]);
const auditTable = createTable("Audit log", ["When", "Who", "What", "People"]);
const auditSentinel = createScrollSentinel(() => auditEntries.loadMore().then(renderAuditLog));
const keyPanel = createElement("div", { tabIndex: -1 }, [
  createElement("div", { className: "row panel-intro" }, [
    createHint(
      "Give each program or person a key that allows only what they need. The server's own key is not listed.",
    ),
    createChangeButton("Create a key", createKey, { className: "primary" }),
  ]),
  keyTable.node,
]);
const auditPanel = createElement("div", {}, [
  createElement("p", { className: "hint panel-intro" }, "Every change and export, newest first."),
  auditTable.node,
  auditSentinel.node,
]);
const tabs = createTabs("Access");
const { panel } = tabs;
const node = createElement("section", { id: "access-view" }, createViewHeader("Access"), tabs.node, panel);

async function createKey() {
  const nameField = createField("Name", { maxLength: MAX_KEY_NAME_LENGTH, placeholder: "kiosk", autofocus: true });
  const checkboxes = Object.entries(SCOPE_DESCRIPTIONS).map(([scope, description]) => ({
    scope,
    ...createCheckbox(createElement("span", {}, createElement("b", {}, scope), `: ${description}`)),
  }));
  const body = [nameField.label, ...checkboxes.map(({ label }) => label)];
  /** @type {(ApiKey & { key: string }) | undefined} */
  const newKey = await showDialog({ title: "Create a key", body, confirmLabel: "Create" }, () => {
    const scopes = checkboxes.filter(({ input }) => input.checked).map(({ scope }) => scope);
    if (scopes.length === 0) throw new UserError("Tick at least one scope.");
    return callApi("POST", "/api/keys", { json: { name: nameField.input.value, scopes } });
  });
  if (!newKey) return undefined;
  const { input, label } = createField("Key", { value: newKey.key, readOnly: true, autofocus: true });
  input.onfocus = () => input.select();
  await showInformation(`The key for ${newKey.name}`, [label, createHint("Copy it now. It is not shown again.")]);
  return { message: `Created the key ${newKey.name}.` };
}

/** @param {string} name */
function showRevokeDialog(name) {
  const body = [createHint("Whatever uses this key stops working at once.")];
  return showDialog({ title: `Revoke ${name}?`, body, confirmLabel: "Revoke", isDestructive: true }, async () => {
    await callApi("DELETE", "/api/keys", { query: { name } });
    return { message: `Revoked the key ${name}.` };
  });
}

/** @param {ApiKey} key */
function createKeyRow({ name, scopes, created }) {
  const revokeButton = createChangeButton("Revoke", () => showRevokeDialog(name), { className: "danger" });
  return { key: `${name} ${created}`, cells: [name, scopes.join(", "), formatDateTime(created), revokeButton] };
}

/**
 * Return the API's summary of the route in `action`, such as "Name faces". A command or a method has none.
 * @param {string} action
 */
function findRouteSummary(action) {
  const [method, path = ""] = action.split(/:? /);
  // A signed URL's route is not in the API, but its parent is.
  const routePath = path.replace("/{encoded_query}", "");
  const route = apiRoutes.find(
    ({ pattern, operations }) => method.toLowerCase() in operations && pattern.test(routePath),
  );
  const summary = route?.operations[method.toLowerCase()].summary;
  return summary && summary[0] + summary.slice(1).toLowerCase();
}

/** @param {AbortSignal} signal */
async function fetchApiRoutes(signal) {
  /** @type {OpenApiDocument} */
  const { paths } = await callApi("GET", "/openapi.json", { signal });
  return Object.entries(paths).map(([path, operations]) => ({
    pattern: new RegExp(`^${path.replace(/\{\w+\}/g, "[^/]+")}$`),
    operations,
  }));
}

/** @param {string} action */
function createActionCell(action) {
  const summary = findRouteSummary(action);
  return [summary && createElement("div", {}, summary), createElement("code", {}, action)];
}

function renderAuditLog() {
  const rows = auditEntries.items.map(({ id, time, actor, action, people }) => ({
    key: JSON.stringify([id, people]),
    cells: [formatDateTime(time), actor, createActionCell(action), people.join(", ")],
  }));
  auditTable.render(rows);
  auditSentinel.update(auditEntries.hasMore);
}

/** @type {View["refresh"]} */
async function refresh(_, signal) {
  const tabId = tabs.render([
    { id: "keys", title: "Keys" },
    { id: "audit", title: "Audit log" },
  ]);
  if (tabId === "keys") {
    keyTable.render((await callApi("GET", "/api/keys", { signal })).map(createKeyRow));
  } else {
    if (apiRoutes.length === 0) apiRoutes = await fetchApiRoutes(signal);
    await auditEntries.load({ path: "/api/audit", query: {} }, signal);
    renderAuditLog();
  }
  showPanel(panel, tabId === "keys" ? keyPanel : auditPanel);
}

/** @type {View} */
export const accessView = { node, refresh };
