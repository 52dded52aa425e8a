// The daily attendance table: each person's first and last time on each day.

import { callApi } from "./api.js";
import { createButton, createElement, startDownload } from "./dom.js";
import { formatTime } from "./formatting.js";
import { buildFragment, getRoute } from "./route.js";
import { createDateFilter, createTable, REVERSED_RANGE_MESSAGE } from "./widgets.js";

/** @import { AttendanceRow } from "./types.js" */

const MAX_ROWS = 1000;

const sinceFilter = createDateFilter("From", "since");
const untilFilter = createDateFilter("To", "until");
const filterBar = createElement("div", { className: "filters" }, [
  sinceFilter.node,
  untilFilter.node,
  createButton("Download CSV", downloadCsv),
]);
const hint = createElement("p", { className: "hint empty", role: "status" });
const table = createTable("Attendance", ["Day", "Name", "First", "Last", "Visits"]);
export const attendancePanel = createElement("div", {}, filterBar, hint, table.node);

/**
 * Return the date range in `parameters`, which is today by default.
 * @param {URLSearchParams} parameters
 */
function getDateRange(parameters) {
  const now = new Date();
  const today = new Date(now.getTime() - 60_000 * now.getTimezoneOffset()).toISOString().slice(0, 10);
  const until = parameters.get("until") ?? today;
  return { since: parameters.get("since") ?? until, until };
}

async function downloadCsv() {
  const range = getDateRange(getRoute().parameters);
  const url = URL.createObjectURL(await callApi("GET", "/api/events/daily", { query: { ...range, format: "csv" } }));
  startDownload(url, `attendance-${range.since}-${range.until}.csv`);
  URL.revokeObjectURL(url);
}

/** @param {AttendanceRow} row */
function createTableRow(row) {
  const { date, name, first, last, visits } = row;
  const cells = [
    new Date(`${date}T00:00`).toLocaleDateString(undefined, { month: "short", day: "numeric" }),
    createElement("a", { href: buildFragment("person", { name, tab: "visits" }) }, name),
    first ? formatTime(first) : createElement("span", { className: "hint" }, "Absent"),
    last && formatTime(last),
    visits > 0 && String(visits),
  ];
  return { key: JSON.stringify(row), cells };
}

/**
 * @param {URLSearchParams} parameters
 * @param {AbortSignal} signal
 */
export async function loadAttendance(parameters, signal) {
  const range = getDateRange(parameters);
  for (const filter of [sinceFilter, untilFilter]) filter.render(new URLSearchParams(range));
  const isReversed = range.until < range.since;
  /** @type {AttendanceRow[]} */
  const rows = isReversed ? [] : await callApi("GET", "/api/events/daily", { query: range, signal });
  table.render(rows.slice(0, MAX_ROWS).map(createTableRow));
  if (isReversed) hint.textContent = REVERSED_RANGE_MESSAGE;
  else if (rows.length === 0) hint.textContent = "Attendance lists the people whom Mien knows. There are none yet.";
  else hint.textContent = rows.length > MAX_ROWS ? `The first ${MAX_ROWS} rows. The CSV file has them all.` : "";
}
