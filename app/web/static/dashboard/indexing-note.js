// The note of a search whose index is still being built.

import { createElement } from "./components.js";
import { formatCount } from "./format.js";

const RETRY_MS = 500;

/**
 * Returns a `renderNote` for the `PaginatedList` that `getList` returns. Each request indexes more
 * rows, so the list is refreshed until all are indexed.
 */
export function createIndexingNote(getList, singular, plural) {
  let retryTimer = null;
  return ({ unsearched: unindexedCount }) => {
    clearTimeout(retryTimer);
    if (!unindexedCount) return null;
    retryTimer = setTimeout(() => getList().element.isConnected && getList().refresh(), RETRY_MS);
    const text = `Still indexing: ${formatCount(unindexedCount, singular, plural)} not searched yet.`;
    return createElement("p.muted", text);
  };
}
