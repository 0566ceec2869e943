// The report view: period selection, export and printing.

import { DisplayError } from "../errors.js";
import { waitForAnimationFrame } from "../timing.js";
import { createActionButton } from "./actions.js";
import { getJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import { createElement, createField, createSelect, createViewHeader } from "./components.js";
import { FilterForm } from "./filter-form.js";
import { formatDate, formatDateTime } from "./format.js";
import { createReportBody } from "./report-body.js";
import { downloadReport, expandDetails, REPORT_TITLE } from "./report-export.js";

const DESCRIPTION = "What became of visitors' questions, and what their ratings say.";
const HOUR_MS = 3_600_000;
const PERIODS = {
  all: { label: "All time" },
  "1h": { label: "Last hour", hours: 1 },
  "24h": { label: "Last 24 hours", hours: 24 },
  "7d": { label: "Last 7 days", hours: 7 * 24 },
  "30d": { label: "Last 30 days", hours: 30 * 24 },
  "90d": { label: "Last 90 days", hours: 90 * 24 },
  dates: { label: "Choose dates" },
};

addEventListener("beforeprint", () => {
  for (const report of document.querySelectorAll(".report")) expandDetails(report);
});

export function createReportView(params) {
  const periodOptions = Object.entries(PERIODS).map(([value, { label }]) => [value, label]);
  const periodField = createField("Period", createSelect("period", periodOptions));
  const dateFields = [createDateField("From", "from"), createDateField("To", "to")];
  const filterForm = new FilterForm(params, periodField, dateFields);
  const panel = new AsyncPanel(() => {
    const filterValues = filterForm.getValues();
    for (const field of dateFields) field.hidden = filterValues.period !== "dates";
    return loadReport(filterValues);
  });
  filterForm.addEventListener("change", () => panel.refresh());

  /** Resolves to the report of the period that the form shows, once its charts are drawn. */
  async function waitForCurrentReport() {
    do {
      filterForm.flushPendingChange();
      await panel.waitUntilLoaded();
      // A plot is drawn by a ResizeObserver, which runs after the callbacks of the first frame.
      await waitForAnimationFrame();
      await waitForAnimationFrame();
    } while (panel.isLoading);
    const report = panel.element.querySelector(".report");
    if (!report?.isConnected) throw new DisplayError("The report for this period has not loaded.");
    return report;
  }

  filterForm.element.append(
    createActionButton("Save report", async () => downloadReport(await waitForCurrentReport())),
    createActionButton("Print", () => waitForCurrentReport().then(() => print())),
  );
  return [createViewHeader(REPORT_TITLE, DESCRIPTION, filterForm.element), panel.element];
}

const createDateField = (label, name) =>
  createField(label, createElement("input", { name, type: "date", max: "9998-12-31" }));

async function loadReport(filterValues) {
  const { label, ...bounds } = resolvePeriod(filterValues);
  const utcOffsetMinutes = -new Date().getTimezoneOffset();
  const params = { ...bounds, utc_offset_minutes: utcOffsetMinutes };
  const [report, outcomes] = await Promise.all([
    getJson("report", params),
    getJson("outcomes", params),
  ]);
  const captionParts = [
    label,
    report.model,
    `v${report.live_version} live`,
    `as of ${formatDateTime(Date.now())}`,
  ];
  return createReportBody(report, outcomes, captionParts.join(" · "));
}

/** Returns the period's `label`, and its ISO bounds `since` and `until`, which are "" if open. */
function resolvePeriod({ period, from, to }) {
  if (period !== "dates") {
    const { label, hours } = PERIODS[period];
    const since = hours ? new Date(Date.now() - hours * HOUR_MS).toISOString() : "";
    return { label, since, until: "" };
  }
  // With a time but no offset, these parse as local time.
  const startLabel = from ? formatDate(`${from}T00:00`) : "The start";
  const endLabel = to ? formatDate(`${to}T00:00`) : "now";
  return {
    label: `${startLabel} to ${endLabel}`,
    since: from && new Date(`${from}T00:00`).toISOString(),
    until: to && new Date(`${to}T24:00`).toISOString(),
  };
}
