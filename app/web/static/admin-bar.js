// The operator's bar on the chat page: the live version, the training status, and two actions.

import { requestAsAdmin } from "./api.js";
import { clearAdminKey, consumeAdminKeyFromUrl, getAdminKey } from "./credentials.js";
import {
  confirmRollback,
  isRoundActive,
  STATUS_POLL_INTERVAL_MS,
  STATUS_TIMEOUT_MS,
} from "./deployment.js";
import { getElement, setText } from "./dom.js";
import { getErrorMessage } from "./errors.js";
import { clearNotice, showNotice, withErrorNotice } from "./notice.js";
import { startPolling } from "./timing.js";

let deployedVersion = null;
let notifyCredentialsChange;

/**
 * `onCredentialsChange` is called when the admin key is set or rejected after the page has loaded.
 */
export function initAdminBar({ onCredentialsChange }) {
  notifyCredentialsChange = onCredentialsChange;
  getElement("train").onclick = () => runAdminAction("rounds");
  getElement("roll-back").onclick = async () => {
    const body = await confirmRollback(deployedVersion);
    if (body) await runAdminAction("rollback", body);
  };
  addEventListener("hashchange", () => {
    if (!consumeAdminKeyFromUrl()) return;
    clearNotice();
    refreshStatus();
    notifyCredentialsChange();
  });
  consumeAdminKeyFromUrl();
  startPolling(refreshStatus, STATUS_POLL_INTERVAL_MS);
}

const runAdminAction = withErrorNotice(async (path, body) => {
  clearNotice();
  try {
    await requestAsAdmin("POST", path, body);
  } finally {
    await refreshStatus();
  }
});

async function refreshStatus() {
  if (!getAdminKey()) return;
  try {
    renderStatus(
      await requestAsAdmin("GET", "status", undefined, { timeoutMs: STATUS_TIMEOUT_MS }),
    );
  } catch (error) {
    if (error.status === 401) signOut();
    else setText(getElement("learning"), getErrorMessage(error));
  }
}

function signOut() {
  clearAdminKey();
  getElement("operator").hidden = true;
  showNotice("That admin key was not accepted. Open the link that `rapport serve` printed.");
  notifyCredentialsChange();
}

function renderStatus(status) {
  const { live_version: liveVersion, learning, problem, last_round: lastRound } = status;
  const isTraining = isRoundActive(lastRound);
  deployedVersion = status.deployed_version;
  setText(getElement("live-version"), `Live: v${liveVersion}`);
  setText(getElement("learning"), [problem, learning].filter(Boolean).join(" "));
  setText(getElement("round"), lastRound && !isTraining ? formatRoundResult(lastRound) : "");
  getElement("train").disabled = isTraining;
  getElement("roll-back").disabled = deployedVersion === 0;
  getElement("operator").hidden = false;
}

function formatRoundResult({ id, state, outcome, reason, version }) {
  const versionSuffix = version === null ? "" : ` (v${version})`;
  return `Round ${id} ${outcome ?? state}${versionSuffix}: ${reason}`;
}
