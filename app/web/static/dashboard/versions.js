// The list of versions, and the log of changes to the live version.

import { confirmLiveVersionChange } from "../deployment.js";
import { createActionButton, showToast } from "./actions.js";
import { postJson } from "./admin-api.js";
import {
  createBadge,
  createElement,
  createMeter,
  createTable,
  createViewLink,
} from "./components.js";
import { formatDateTime, formatDecimal, formatInteger, MISSING_VALUE } from "./format.js";
import { PaginatedList } from "./paginated-list.js";
import { refreshStatus } from "./status.js";
import { explainTerms } from "./terms.js";

const CHANGE_LABELS = {
  promoted: "Promoted",
  canary: "Began a canary of",
  withdrawn: "Withdrew",
  rolled_back: "Rolled back to",
};

const VERSION_COLUMNS = {
  Version: ({ number }) => createViewLink("ratings", { version: number }, `v${number}`),
  Served: renderServingState,
  "Trained from": ({ parent }) => (parent === null ? "the base model itself" : `v${parent}`),
  "Drift from its anchor": ({ measures }) => renderKl(measures),
  "New ratings": ({ measures }) =>
    measures.ratings === undefined ? MISSING_VALUE : formatInteger(measures.ratings),
  Made: (version) => formatDateTime(version.created_at),
};

const CHANGE_COLUMNS = {
  When: (change) => formatDateTime(change.created_at),
  Change: ({ action, version }) => `${CHANGE_LABELS[action]} v${version}`,
  Reason: ({ reason }) => createElement("span.prose", reason),
};

export function createVersionList() {
  return new PaginatedList("versions", {
    pageSize: 5,
    renderRows: (versions) => createTable("Versions", VERSION_COLUMNS, versions, explainTerms),
  });
}

export function createChangeList() {
  return new PaginatedList("changes", {
    pageSize: 10,
    renderRows: (changes) => createTable("Changes", CHANGE_COLUMNS, changes),
    getEmptyText: () => "The base model has been live from the start.",
  });
}

/** Posts a promotion or a rollback. The status is refreshed after a conflict too. */
export async function changeLiveVersion(path, body) {
  const { live_version: liveVersion } = await postJson(path, body).finally(refreshStatus);
  showToast(`v${liveVersion} is live.`);
}

function renderServingState({ number, live, state }) {
  if (live) return createBadge("live", "success");
  if (state === "retired") return "retired";
  return createActionButton("Promote", () => promoteVersion(number), {
    "aria-label": `Promote v${number}`,
  });
}

async function promoteVersion(number) {
  const isConfirmed = await confirmLiveVersionChange({
    title: `Make v${number} live?`,
    confirmLabel: "Promote",
    successor: `v${number}`,
  });
  if (isConfirmed) await changeLiveVersion(`versions/${number}/promote`);
}

function renderKl({ drift: kl, drift_budget: maxKl }) {
  if (kl === undefined) return MISSING_VALUE;
  if (!maxKl) return explainTerms(`${formatDecimal(kl)} nats`);
  return [
    createMeter(kl, maxKl, "Drift against its budget"),
    explainTerms(`${formatDecimal(kl)} of ${formatDecimal(maxKl)} nats`),
  ];
}
