// The list of rounds, each with the gate's checks and its training curves.

import { getJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import { createBadge, createElement } from "./components.js";
import { formatDateTime, formatDuration } from "./format.js";
import { PaginatedList } from "./paginated-list.js";
import { explainTerms } from "./terms.js";
import { createTrainingCurves } from "./training-curves.js";

const BADGE_VARIANTS = {
  promoted: "success",
  canary: "success",
  rejected: "danger",
  failed: "danger",
};
const TRIGGER_LABELS = { timer: "on the timer", request: "on request", rebuild: "as a rebuild" };

export function createRoundList() {
  // Kept across refreshes, which rebuild every item.
  const expandedRoundIds = new Set();
  return new PaginatedList("rounds", {
    pageSize: 10,
    renderRows(rounds) {
      const items = rounds.map((round) => createRoundItem(round, expandedRoundIds));
      return createElement("ul.rounds", items);
    },
    getEmptyText: () => "No round has run yet.",
  });
}

function createRoundItem(round, expandedRoundIds) {
  const { id, version, reason, checks } = round;
  const status = round.outcome ?? round.state;
  const header = createElement(
    "div.row",
    createElement("h3", `Round ${id}`),
    createBadge(status, BADGE_VARIANTS[status]),
    version !== null && createBadge(`v${version}`),
    createElement("small", formatRoundTiming(round)),
  );
  const klCheck = checks.find(({ name }) => name === "drift");
  const klDetail =
    klCheck?.passed && createElement("span.muted", " ", explainTerms(klCheck.detail));
  return createElement(
    "li",
    header,
    reason && createElement("p", reason, klDetail),
    checks.length > 0 && createCheckDetails(checks),
    round.state === "done" && createCurveDetails(id, expandedRoundIds),
  );
}

function formatRoundTiming({
  trigger,
  created_at: createdAt,
  started_at: startedAt,
  finished_at: finishedAt,
}) {
  const parts = [formatDateTime(createdAt), TRIGGER_LABELS[trigger]];
  if (startedAt && finishedAt) {
    const elapsedSeconds = (Date.parse(finishedAt) - Date.parse(startedAt)) / 1000;
    parts.push(`took ${formatDuration(elapsedSeconds)}`);
  }
  return parts.join(", ");
}

function createCheckDetails(checks) {
  const failedCount = checks.filter(({ passed }) => !passed).length;
  const summary =
    failedCount > 0 ? `Failed ${failedCount} of ${checks.length} checks` : "Passed every check";
  return createElement(
    "details",
    { open: failedCount > 0 },
    createElement("summary", summary),
    createElement("ul.checks", checks.map(createCheckItem)),
  );
}

function createCheckItem({ name, passed, detail }) {
  const badge = passed ? createBadge("passed", "success") : createBadge("failed", "danger");
  const title = createElement("strong", explainTerms(name));
  return createElement("li", badge, title, createElement("span", detail));
}

/** The list route omits `steps`, so they are fetched when the element is first opened. */
function createCurveDetails(roundId, expandedRoundIds) {
  const summary = createElement("summary", "Training curves");
  const details = createElement(
    "details.training-curves",
    { open: expandedRoundIds.has(roundId) },
    summary,
  );
  let panel = null;
  details.ontoggle = () => {
    if (!details.open) {
      expandedRoundIds.delete(roundId);
      return;
    }
    expandedRoundIds.add(roundId);
    panel ??= new AsyncPanel(async () => {
      const round = await getJson(`rounds/${roundId}`);
      return createTrainingCurves(round.steps ?? []);
    });
    details.append(panel.element);
  };
  return details;
}
