// A list route of the admin API, one page at a time.

import { STATUS_TIMEOUT_MS } from "../deployment.js";
import { getJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import { createElement, createEmptyState } from "./components.js";
import { formatInteger } from "./format.js";

export class PaginatedList {
  #path;
  #options;
  #panel;
  #offset = 0;
  #displayedPage = null;
  #isPolling = false;

  /**
   * `options`:
   * - `renderRows(rows)` returns the content of a page that has rows.
   * - `getEmptyText(filterValues)` returns the text of an empty list.
   * - `renderEmpty(filterValues)`, if given, returns its content instead.
   * - `renderNote(response)`, if given, returns what is shown above the rows.
   * - `filterForm`, if given, supplies query parameters.
   * - `onPoll(rows)`, if given, receives the rows of each poll, to update them in place.
   * - `pageSize` defaults to 25.
   */
  constructor(path, options) {
    this.#path = path;
    this.#options = { pageSize: 25, ...options };
    this.#panel = new AsyncPanel(() => this.#loadPage());
    this.element = this.#panel.element;
    options.filterForm?.addEventListener("change", () => this.#goToOffset(0));
  }

  refresh() {
    return this.#panel.refresh();
  }

  /**
   * Re-renders only if the set of row ids has changed. New rows go last, so that none moves down.
   */
  async pollForChanges() {
    if (this.#isPolling || this.#panel.isLoading || !this.#displayedPage) return;
    const displayedPage = this.#displayedPage;
    this.#isPolling = true;
    // The status poll reports an outage, and the next call tries again.
    const page = await this.#fetchPage({ timeoutMs: STATUS_TIMEOUT_MS }).catch(() => null);
    this.#isPolling = false;
    if (!page || this.#panel.isLoading || this.#displayedPage !== displayedPage) return;

    this.#options.onPoll?.(page.rows);
    const positionsById = new Map(displayedPage.rows.map(({ id }, index) => [id, index]));
    const isUnchanged =
      page.hasMore === displayedPage.hasMore &&
      page.rows.length === positionsById.size &&
      page.rows.every(({ id }) => positionsById.has(id));
    if (isUnchanged) return;
    const getPosition = ({ id }) => positionsById.get(id) ?? positionsById.size;
    page.rows.sort((first, second) => getPosition(first) - getPosition(second));
    this.#panel.setContent(this.#renderPage(page));
  }

  async #loadPage() {
    this.#displayedPage = null;
    return this.#renderPage(await this.#fetchPage());
  }

  /** Steps back from an offset that has no rows left. */
  async #fetchPage(requestOptions) {
    const { filterForm, pageSize } = this.#options;
    const filterValues = filterForm?.getValues() ?? {};
    for (let offset = this.#offset; ; offset -= pageSize) {
      // The extra row tells whether there is a next page.
      const params = { ...filterValues, limit: pageSize + 1, offset };
      const response = await getJson(this.#path, params, requestOptions);
      const rows = response.data.slice(0, pageSize);
      const hasMore = response.data.length > pageSize;
      if (rows.length > 0 || offset === 0) return { response, rows, hasMore, offset, filterValues };
    }
  }

  #renderPage(page) {
    const { renderNote, renderRows, getEmptyText } = this.#options;
    const { renderEmpty = (values) => createEmptyState(getEmptyText(values)) } = this.#options;
    const { response, rows, hasMore, offset, filterValues } = page;
    this.#displayedPage = page;
    return [
      renderNote?.(response),
      rows.length > 0 ? renderRows(rows) : renderEmpty(filterValues),
      (hasMore || offset > 0) && this.#createPager(page),
    ];
  }

  #createPager({ response, rows, hasMore, offset }) {
    const { pageSize } = this.#options;
    const createPageButton = (label, targetOffset, isEnabled) => {
      const onclick = () => this.#goToOffset(targetOffset);
      return createElement(
        "button",
        { disabled: !isEnabled, "data-repeatable": true, onclick },
        label,
      );
    };
    const range = `${formatInteger(offset + 1)} to ${formatInteger(offset + rows.length)}`;
    const totalPrefix = response.more_than_total ? "over " : "";
    const total = response.total ? ` of ${totalPrefix}${formatInteger(response.total)}` : "";
    return createElement(
      "div.pager",
      createElement("span.muted", range + total),
      createPageButton("Previous", offset - pageSize, offset > 0),
      createPageButton("Next", offset + pageSize, hasMore),
    );
  }

  async #goToOffset(offset) {
    this.#offset = offset;
    await this.refresh();
    if (this.element.getBoundingClientRect().top < 0) this.element.scrollIntoView();
  }
}
