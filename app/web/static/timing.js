// Timers as promises, and polling.

export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

export const waitForAnimationFrame = () => new Promise(requestAnimationFrame);

/**
 * Calls `poll` while the page is visible. Calls never overlap, so a slow server gets no backlog.
 */
export async function startPolling(poll, intervalMs) {
  for (;;) {
    if (!document.hidden) await poll();
    await sleep(intervalMs);
  }
}
