// The Import view: a file's preview and import, and the past imports, each of which can be undone.

import { confirmAction } from "../dialog.js";
import { createActionButton, showToast } from "./actions.js";
import { getJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import { createBadge, createElement, createViewHeader, setChildren } from "./components.js";
import { createFileInput } from "./drop-zone.js";
import { formatDateTime, formatPercent } from "./format.js";
import { ImportJob } from "./import-job.js";
import { formatRecordCounts } from "./import-report.js";
import { PaginatedList } from "./paginated-list.js";
import { postWithProgress } from "./progress-request.js";
import { refreshStatus } from "./status.js";

// Outside the view, so that an import continues, and stays visible, across navigation.
const jobContainer = createElement("div.stack");
let job = null;
let importList = null;

addEventListener("beforeunload", (event) => job?.isBusy && event.preventDefault());

export function createImportView() {
  if (!job?.isBusy) setChildren(jobContainer);
  const inputPanel = new AsyncPanel(async () => {
    const limits = await getJson("imports/limits");
    return createFileInput({
      title: "Drop a file here, or choose a file",
      hint: `CSV, Excel, JSON, Parquet, or a chat app's export, up to ${limits.max_file_bytes >> 20} MiB`,
      multiple: false,
      onFiles: (files) => startJob(files, limits),
    });
  });
  importList = new PaginatedList("imports", {
    renderRows: (rows) =>
      createElement("ul.list", { "aria-label": "Past imports" }, rows.map(createImportRow)),
    getEmptyText: () => "No file has been imported here yet.",
  });
  return [
    createViewHeader("Import", "Ratings and dialogues from another system, to learn from."),
    inputPanel.element,
    jobContainer,
    createElement("h2.section-title", "Past imports"),
    importList.element,
  ];
}

function startJob(files, limits) {
  if (job?.isBusy || files.length > 1) {
    showToast("Import one file at a time.");
  } else if (files.length === 1) {
    job = new ImportJob(files[0], limits, refreshView);
    setChildren(jobContainer, job.element);
  }
}

function refreshView() {
  importList.refresh();
  refreshStatus();
}

function createImportRow(row) {
  const counts = row.added_counts && formatRecordCounts(row.added_counts);
  const facts = [counts === "" ? "Nothing was new" : counts, formatDateTime(row.created_at)];
  const factsText = createElement("small", facts.filter(Boolean).join(" · "));
  const canUndo = !row.undone_at && counts !== "";
  return createElement(
    "li",
    createElement(
      "div.list-main",
      createElement("h3", { dir: "auto" }, row.file_name),
      createElement(
        "div.row",
        row.undone_at && createBadge("Undone"),
        canUndo && counts === null && createBadge("Not finished", "warning"),
        factsText,
      ),
    ),
    canUndo && createActionButton("Undo", () => undoImport(row, factsText)),
  );
}

async function undoImport({ id, file_name: fileName }, stateText) {
  const isConfirmed = await confirmAction({
    title: "Undo this import?",
    body: [
      `What ${fileName} added is deleted. Versions trained since then are retired, and the live`,
      " one is rebuilt without it.",
    ],
    confirmLabel: "Undo import",
    isDestructive: true,
  });
  if (!isConfirmed) return;
  const { round } = await postWithProgress(`imports/${id}/undo`, null, {
    onProgress: ({ fraction }) => (stateText.textContent = `Removing, ${formatPercent(fraction)}`),
    interruptedMessage: "The connection was lost. If the import is still listed, undo it again.",
  }).finally(refreshView);
  if (!job?.isBusy) setChildren(jobContainer);
  showToast(round ? "Undone. The live version is being rebuilt without it." : "Undone.");
}
