// The training view: the current status with its controls, and the versions, rounds and changes.

import { confirmRollback, isRoundActive } from "../deployment.js";
import { setText } from "../dom.js";
import { createActionButton } from "./actions.js";
import { postJson } from "./admin-api.js";
import {
  createBadge,
  createCard,
  createElement,
  createViewHeader,
  setChildren,
} from "./components.js";
import { formatCount, formatDuration, formatInteger, formatPercent } from "./format.js";
import { createRoundList } from "./rounds.js";
import { refreshStatus, subscribeToStatus } from "./status.js";
import { explainTerms } from "./terms.js";
import { changeLiveVersion, createChangeList, createVersionList } from "./versions.js";

const DESCRIPTION =
  "Each round learns from the new ratings. Its version goes live only if it passes the gate.";

export function createTrainingView() {
  const statusCard = new StatusCard();
  const listsByTitle = {
    Versions: createVersionList(),
    Rounds: createRoundList(),
    "What was served, and why": createChangeList(),
  };
  let previousListKey = null;
  subscribeToStatus(statusCard.element, (status) => {
    const listKey = getListKey(status);
    if (previousListKey !== null && listKey !== previousListKey) {
      for (const list of Object.values(listsByTitle)) list.refresh();
    }
    previousListKey = listKey;
    statusCard.render(status);
  });
  const listCards = Object.entries(listsByTitle).map(([title, list]) =>
    createCard(title, list.element),
  );
  return [createViewHeader("Training", explainTerms(DESCRIPTION)), statusCard.element, listCards];
}

/** Returns a string that changes whenever the lists are out of date. */
function getListKey({
  live_version: liveVersion,
  deployed_version: deployedVersion,
  canary_version: canaryVersion,
  last_round: lastRound,
}) {
  return [liveVersion, deployedVersion, canaryVersion, lastRound?.id, lastRound?.state].join();
}

const postAndRefreshStatus = (path) => postJson(path).then(refreshStatus);

class StatusCard {
  #status = null;
  #badges = createElement("div.row");
  #learningText = createElement("p", { role: "status" }, "Loading…");
  #progressBar = createElement("progress", { "aria-label": "The round's progress" });
  #stageText = createElement("span");
  #progress = createElement("div.progress", { hidden: true }, this.#progressBar, this.#stageText);
  #totalsText = createElement("small");
  #failingCases = createElement("div.failing-cases", { hidden: true });
  #trainButton = createActionButton("Train now", () => postAndRefreshStatus("rounds"), {
    class: "primary",
    disabled: true,
  });
  #pauseButton = createActionButton("Pause learning", () => this.#togglePause(), {
    disabled: true,
  });
  #rollbackButton = createActionButton("Roll back", () => this.#rollBack(), { disabled: true });

  element = createCard(
    "Now",
    this.#badges,
    this.#learningText,
    this.#progress,
    createElement("div.row", this.#trainButton, this.#pauseButton, this.#rollbackButton),
    this.#totalsText,
    this.#failingCases,
  );

  render(status) {
    const isTraining = isRoundActive(status.last_round);
    this.#renderBadges(status);
    setText(this.#learningText, status.learning);
    setText(this.#totalsText, formatTotals(status));
    this.#progress.hidden = !isTraining;
    if (isTraining) this.#renderProgress(status.last_round);
    this.#renderFailingCases(status.failing_cases);
    setText(this.#pauseButton, status.paused ? "Resume learning" : "Pause learning");
    this.#trainButton.disabled = isTraining;
    this.#pauseButton.disabled = false;
    this.#rollbackButton.disabled = status.deployed_version === 0;
    this.#status = status;
  }

  #renderBadges(status) {
    // Re-rendering would take the focus from a term's button.
    const keys = ["live_version", "canary_version", "paused"];
    if (keys.every((key) => status[key] === this.#status?.[key])) return;
    setChildren(
      this.#badges,
      createBadge(`v${status.live_version} is live`, "success"),
      status.canary_version !== null &&
        createBadge(explainTerms(`v${status.canary_version} is the canary`)),
      status.paused && createBadge("Paused", "danger"),
    );
  }

  #renderProgress({ stage, progress, seconds_left: secondsLeft }) {
    if (progress === null) {
      this.#progressBar.removeAttribute("value");
      setText(this.#stageText, stage ?? "Waiting to start");
    } else {
      this.#progressBar.value = progress;
      const timeLeft = secondsLeft === null ? "" : `, about ${formatDuration(secondsLeft)} left`;
      setText(this.#stageText, `${stage}, ${formatPercent(progress)}${timeLeft}`);
    }
  }

  #renderFailingCases(prompts) {
    // Re-rendering would clear a selection.
    if (JSON.stringify(prompts) === JSON.stringify(this.#status?.failing_cases)) return;
    this.#failingCases.hidden = prompts.length === 0;
    const summary = `The live version still fails ${formatCount(prompts.length, "gate case")}. Learning is not blocked.`;
    const items = prompts.map((prompt) => createElement("li.plain-text", { dir: "auto" }, prompt));
    setChildren(
      this.#failingCases,
      createElement("p.error-text", summary),
      createElement("ul", items),
    );
  }

  #togglePause() {
    return postAndRefreshStatus(this.#status.paused ? "resume" : "pause");
  }

  async #rollBack() {
    const body = await confirmRollback(this.#status.deployed_version);
    if (body) await changeLiveVersion("rollback", body);
  }
}

function formatTotals({ model, replies, ratings, new_ratings: newRatingCount }) {
  const parts = [
    model === "none" ? "no language model" : model,
    formatCount(replies, "reply", "replies"),
    formatCount(ratings, "rating"),
    `${formatInteger(newRatingCount)} new to learn from`,
  ];
  return parts.join(" · ");
}
