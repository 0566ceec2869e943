// Blind comparison of two versions. The server reveals which wrote which reply only after the vote.

import { suspendClicks } from "../click-guard.js";
import { createActionButton } from "./actions.js";
import { getJson, postJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import {
  createBadge,
  createCard,
  createElement,
  createEmptyState,
  createField,
  createSelect,
  createViewHeader,
  setChildren,
} from "./components.js";
import { formatCount, formatInterval, formatPercent } from "./format.js";

const CHOICE_LABELS = { first: "A is better", tie: "About the same", second: "B is better" };
const REPLY_TITLES = { first: "Reply A", second: "Reply B" };
const DESCRIPTION =
  "Vote without knowing which version wrote which reply. Votes are not trained on, and stay out of the report.";

export function createCompareView() {
  const panel = new AsyncPanel(async () => {
    const { data: versions } = await getJson("versions", { limit: 1000 });
    if (versions.length > 1) return createComparisonForm(versions);
    return createEmptyState("There is only the base model so far. Train a version first.");
  });
  return [createViewHeader("Compare versions", DESCRIPTION), panel.element];
}

function createComparisonForm(versions) {
  const selects = createVersionSelects(versions);
  const getSelectedVersions = () => selects.map(({ value }) => Number(value));
  const messageInput = createElement("textarea", { rows: 3, required: true, dir: "auto" });
  const output = createElement("div.stack", { tabindex: -1 });
  const tallyPanel = new AsyncPanel(() => loadTally(...getSelectedVersions()));
  const refreshTally = () => tallyPanel.refresh();

  async function requestComparison() {
    if (!messageInput.reportValidity()) return;
    setChildren(output, createEmptyState("Both versions are writing…"));
    const body = { message: messageInput.value, versions: getSelectedVersions() };
    const comparison = await postJson("comparisons", body).finally(() => setChildren(output));
    const handleVote = () => {
      output.focus();
      refreshTally();
    };
    setChildren(output, createVoteForm(comparison, handleVote)).focus();
    suspendClicks(output);
  }

  const submitButton = createActionButton("Ask both", requestComparison, { class: "primary" });
  messageInput.onkeydown = ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) submitButton.click();
  };
  for (const select of selects) select.onchange = refreshTally;

  const inputCard = createElement(
    "div.card",
    createElement(
      "div.filters",
      createField("One version", selects[0]),
      createField("The other", selects[1]),
    ),
    createField("Message", messageInput),
    createElement("div.row", submitButton),
  );
  return [inputCard, output, createCard("Votes so far", tallyPanel.element)];
}

/** Returns two selects, preset to the live version (the newest, if v0 is live) and to v0. */
function createVersionSelects(versions) {
  const liveVersion = versions.find((version) => version.live)?.number;
  const numbers = [...new Set([...versions.map(({ number }) => number), 0])];
  const formatLabel = (number) => {
    if (number === liveVersion) return `v${number} (live)`;
    return number === 0 ? "v0 (base model)" : `v${number}`;
  };
  const options = numbers.map((number) => [number, formatLabel(number)]);
  const initialValues = [liveVersion || numbers[0], 0];
  return initialValues.map((value) => Object.assign(createSelect("version", options), { value }));
}

function createVoteForm(comparison, onVote) {
  const replies = Object.entries(REPLY_TITLES).map(([position, title]) => {
    const header = createElement("div.row", createElement("h2", title));
    const text = createElement("p.plain-text", { dir: "auto" }, comparison[position]);
    return { position, header, card: createElement("section.card", header, text) };
  });
  const buttons = Object.entries(CHOICE_LABELS).map(([choice, label]) =>
    createActionButton(label, () => submitVote(choice)),
  );
  const buttonRow = createElement("div.row.centered", buttons);

  async function submitVote(choice) {
    const result = await postJson(`comparisons/${comparison.id}/vote`, { choice });
    const getVersionName = (position) => `v${result[`${position}_version`]}`;
    for (const { position, header } of replies) {
      header.append(
        createBadge(getVersionName(position), position === choice ? "success" : "neutral"),
      );
    }
    const summary =
      choice === "tie" ? "You called it a tie." : `You preferred ${getVersionName(choice)}.`;
    setChildren(buttonRow, createElement("p", { role: "status" }, summary));
    onVote();
  }

  const cards = replies.map(({ card }) => card);
  return [createElement("div.two-columns", cards), buttonRow];
}

async function loadTally(firstVersion, secondVersion) {
  if (firstVersion === secondVersion) return createEmptyState("Choose two different versions.");
  const params = [firstVersion, secondVersion].map((version) => ["versions", version]);
  return renderTally(await getJson("comparisons/tally", params));
}

function renderTally(tally) {
  const { older, newer, ties, newer_share: newerWinRate } = tally;
  if (!newerWinRate && !ties)
    return createEmptyState(`No votes between v${older} and v${newer} yet.`);
  const counts = [
    `v${newer}: ${formatCount(tally.newer_wins, "win")}`,
    `v${older}: ${formatCount(tally.older_wins, "win")}`,
    formatCount(ties, "tie"),
  ];
  let conclusion = "No clear winner yet.";
  if (newerWinRate?.low > 0.5) conclusion = `You prefer v${newer}.`;
  if (newerWinRate?.high < 0.5) conclusion = `You prefer v${older}.`;
  if (newerWinRate) {
    const percent = formatPercent(newerWinRate.value);
    const interval = formatInterval(newerWinRate, formatPercent);
    conclusion += ` v${newer} won ${percent} of the decided votes (95% interval ${interval}).`;
  }
  return [createElement("p.score", counts.join(" · ")), createElement("p.muted", conclusion)];
}
