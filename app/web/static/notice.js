// The chat page's error notice, and its screen-reader announcements.

import { getElement } from "./dom.js";
import { waitUntilErrorExpires } from "./error-expiry.js";
import { getErrorMessage } from "./errors.js";
import { translate } from "./page-config.js";

const RETRY_MESSAGE = "That didn't go through. You can try again now.";
// The cause of these lasts until the user or the operator acts, so their notice doesn't expire.
const ACCESS_DENIED_STATUSES = [401, 403];

let noticeId = 0;

/** With `retry`, the notice has a button that calls it. `isNeutral` drops the error colors. */
export function showNotice(text, { retry = null, isNeutral = false } = {}) {
  noticeId += 1;
  getElement("notice").textContent = text;
  getElement("notice-bar").classList.toggle("neutral", isNeutral);
  getElement("retry").hidden = !retry;
  getElement("retry").onclick = () => {
    clearNotice();
    retry();
  };
}

export const clearNotice = () => showNotice("");

/**
 * Shows `error` until it expires. `retry` is offered if the error is retryable, and outlasts it.
 */
export async function showError(error, retry = null) {
  if (!error.isRetryable) retry = null;
  showNotice(getErrorMessage(error), { retry, isNeutral: error.status === 429 });
  if (ACCESS_DENIED_STATUSES.includes(error.status)) return;
  const errorNoticeId = noticeId;
  await waitUntilErrorExpires(error);
  if (noticeId !== errorNoticeId) return;
  showNotice(retry ? translate(RETRY_MESSAGE) : "", { retry, isNeutral: true });
}

/** Returns `action` wrapped to show its error in the notice. `canRetry` offers to call it again. */
export function withErrorNotice(action, { canRetry = false } = {}) {
  return async function runAction(...args) {
    try {
      await action(...args);
    } catch (error) {
      showError(error, canRetry ? () => runAction(...args) : null);
    }
  };
}

export function announceToScreenReader(text) {
  getElement("announcement").textContent = text;
}
