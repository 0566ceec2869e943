// The raters, with their agreement and their status (`standing` in the API).

import { confirmAction } from "../dialog.js";
import { createActionButton, showToast } from "./actions.js";
import { getJson, postJson } from "./admin-api.js";
import {
  createBadge,
  createElement,
  createField,
  createMeter,
  createSelect,
  createTable,
  createViewHeader,
  createViewLink,
} from "./components.js";
import { FilterForm } from "./filter-form.js";
import { formatCount, formatInteger, formatPercent } from "./format.js";
import { PaginatedList } from "./paginated-list.js";

const STATUS_OPTIONS = [
  ["", "Any"],
  ["ordinary", "Ordinary"],
  ["trusted", "Trusted"],
  ["blocked", "Blocked"],
];
const BADGE_VARIANTS = { trusted: "success", blocked: "danger" };
// Each action resolves to the text of its toast, or to null if the user cancelled it.
const ACTIONS_BY_STATUS = {
  ordinary: { Trust: trustRater, Block: blockRater },
  trusted: { Untrust: resetRater, Block: blockRater },
  blocked: { Unblock: resetRater },
};
const DESCRIPTION =
  "Busiest first. Agreement is the chance, as of the last round, that they rate as the crowd does.";

export function createRatersView(params) {
  const searchInput = createElement("input", {
    name: "search",
    type: "search",
    maxlength: 256,
    placeholder: "Part of a name",
  });
  const filterForm = new FilterForm(
    params,
    createField("Search", searchInput),
    createField("Standing", createSelect("standing", STATUS_OPTIONS)),
  );
  const columns = {
    Rater: ({ user }) => createElement("span.user-name", createViewLink("ratings", { user }, user)),
    Ratings: ({ ratings }) => formatInteger(ratings),
    Agreement: renderAgreement,
    Standing: ({ standing }) => createBadge(standing, BADGE_VARIANTS[standing]),
    Actions: renderActions,
  };
  const list = new PaginatedList("raters", {
    filterForm,
    renderRows: (raters) =>
      createElement("div.card.raters", createTable("Raters", columns, raters)),
    getEmptyText: ({ search, standing }) =>
      search || standing ? "No rater matches." : "Nobody has rated a reply yet.",
  });

  async function runRaterAction(action, rater) {
    const resultText = await action(rater);
    if (!resultText) return;
    await list.refresh();
    showToast(resultText);
  }

  function renderActions(rater) {
    const buttons = Object.entries(ACTIONS_BY_STATUS[rater.standing]).map(([label, action]) => {
      const attributes = { "aria-label": `${label} ${rater.user}` };
      return createActionButton(label, () => runRaterAction(action, rater), attributes);
    });
    return createElement("div.buttons", buttons);
  }

  return [createViewHeader("Raters", DESCRIPTION), filterForm.element, list.element];
}

function renderAgreement({ agreement }) {
  if (agreement === null) return createElement("span.muted", "not judged yet");
  return [createMeter(agreement, 1, "Agreement"), formatPercent(agreement)];
}

async function resetRater({ user }) {
  await postJson("raters", { user, standing: "ordinary" });
  return `${user} is an ordinary rater.`;
}

async function trustRater({ user }) {
  const isConfirmed = await confirmAction({
    title: `Trust ${user}?`,
    body: ["Their corrections become answers without your review, those that are waiting too."],
    confirmLabel: "Trust",
  });
  if (!isConfirmed) return null;
  await postJson("raters", { user, standing: "trusted" });
  return `${user} is trusted.`;
}

async function blockRater({ user, ratings: ratingCount }) {
  const { lost: lostCount, learned_from: trainedCount } = await getJson("rebuild-cost");
  const rebuildCheckbox = createElement("input", { type: "checkbox" });
  const effect = `This withdraws their ${formatCount(ratingCount, "rating")} for good, and refuses new ones.`;
  const body = [
    createElement("p", `${effect} Unblocking brings none back.`),
    createElement("label.checkbox", rebuildCheckbox, "Also retrain without their ratings"),
  ];
  if (lostCount > 0) {
    const lostRatings = `${lostCount} of the ${formatCount(trainedCount, "rating")}`;
    body.push(
      createElement("small", `Retraining also loses ${lostRatings} behind the live version.`),
    );
  }
  const isConfirmed = await confirmAction({
    title: `Block ${user}?`,
    body,
    confirmLabel: "Block",
    isDestructive: true,
  });
  if (!isConfirmed) return null;
  const request = { user, standing: "blocked", rebuild: rebuildCheckbox.checked };
  const { withdrawn: withdrawnCount, round } = await postJson("raters", request);
  const retraining = round ? ` Round ${round.id} will retrain.` : "";
  return `Blocked ${user}, and withdrew ${formatCount(withdrawnCount, "rating")}.${retraining}`;
}
