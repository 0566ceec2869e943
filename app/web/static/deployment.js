// Round status and changes of the live version, shared by the admin bar and the dashboard.

import { confirmAction } from "./dialog.js";

export const STATUS_POLL_INTERVAL_MS = 2000;
export const STATUS_TIMEOUT_MS = 30_000;

export const isRoundActive = (round) => ["queued", "running"].includes(round?.state);

/** Resolves to whether the user confirmed. `successor` describes the version that would go live. */
export function confirmLiveVersionChange({ title, confirmLabel, successor }) {
  const effect = `${successor} will write all new replies, and learning goes on from it.`;
  return confirmAction({ title, confirmLabel, body: [`${effect} No version is deleted.`] });
}

/** Resolves to the request body that rolls back `liveVersion` only, or to null if cancelled. */
export async function confirmRollback(liveVersion) {
  const isConfirmed = await confirmLiveVersionChange({
    title: `Roll back v${liveVersion}?`,
    confirmLabel: "Roll back",
    successor: "The version that it was trained from",
  });
  return isConfirmed ? { expected_live_version: liveVersion } : null;
}
