// The service status, for the header and for the view that subscribes to it.

import { suspendClicks } from "../click-guard.js";
import { getAdminKey } from "../credentials.js";
import { STATUS_TIMEOUT_MS } from "../deployment.js";
import { getElement, setText } from "../dom.js";
import { getErrorMessage } from "../errors.js";
import { getJson } from "./admin-api.js";
import { renderNavigationCounts } from "./navigation.js";

let subscription = null;
let lastRequestId = 0;
let renderedRequestId = 0;

/**
 * Calls `listener` with each status while `element` is connected. Replaces any earlier listener.
 */
export function subscribeToStatus(element, listener) {
  subscription = { element, listener };
}

export async function refreshStatus() {
  if (!getAdminKey()) return;
  const requestId = ++lastRequestId;
  try {
    const status = await getJson("status", {}, { timeoutMs: STATUS_TIMEOUT_MS });
    // A slow response must not replace a newer one.
    if (requestId < renderedRequestId) return;
    renderedRequestId = requestId;
    renderHeader(status);
    if (subscription?.element.isConnected) subscription.listener(status);
  } catch (error) {
    if (error.status !== 401 && requestId > renderedRequestId)
      setErrorBanner(getErrorMessage(error));
  }
}

function renderHeader(status) {
  setText(getElement("live"), `Live: v${status.live_version}`);
  getElement("live").hidden = false;
  renderNavigationCounts(status);
  setErrorBanner(status.problem ?? "");
}

function setErrorBanner(text) {
  const banner = getElement("error-banner");
  // The banner moves the whole view.
  if (banner.textContent !== text) suspendClicks(getElement("view"));
  setText(banner, text);
}
