// The connection banner (offline, or a slow server), and detection of the server's recovery.

import { getElement, setText } from "./dom.js";
import { translate } from "./page-config.js";
import { sleep } from "./timing.js";

const SLOW_RESPONSE_MS = 4000;
const PROBE_INTERVAL_MS = 3000;
const PROBE_TIMEOUT_MS = 5000;
const OFFLINE_MESSAGE = "You are offline. What you type is kept.";
const SLOW_MESSAGE = "The server is slow to respond. Still waiting…";

const slowOperations = new Set();
let recovery = null;

export function initConnectionBanner() {
  addEventListener("online", renderBanner);
  addEventListener("offline", renderBanner);
  renderBanner();
}

/** Awaits `operation`, and shows the banner while it is pending beyond `SLOW_RESPONSE_MS`. */
export async function reportIfSlow(operation) {
  const timer = setTimeout(() => {
    slowOperations.add(operation);
    renderBanner();
  }, SLOW_RESPONSE_MS);
  try {
    return await operation;
  } finally {
    clearTimeout(timer);
    if (slowOperations.delete(operation)) renderBanner();
  }
}

/** Resolves once the server answers a health probe. Concurrent callers share the probes. */
export function waitUntilReachable() {
  recovery ??= probeUntilHealthy().finally(() => (recovery = null));
  return recovery;
}

async function probeUntilHealthy() {
  for (;;) {
    await sleep(PROBE_INTERVAL_MS);
    const signal = AbortSignal.timeout(PROBE_TIMEOUT_MS);
    const response = await fetch("healthz", { signal }).catch(() => null);
    // A proxy may not expose the route, but only answers 5xx while the server is down.
    if (response && response.status < 500) return;
  }
}

function renderBanner() {
  const slowMessage = slowOperations.size > 0 ? SLOW_MESSAGE : "";
  const message = navigator.onLine ? slowMessage : OFFLINE_MESSAGE;
  setText(getElement("connection-status"), translate(message));
}
