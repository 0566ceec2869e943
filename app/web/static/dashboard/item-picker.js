// Searches the knowledge base, and lets the operator choose one answer or passage.

import { postJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import { createElement, createEmptyState, createField, formatItemOrigin } from "./components.js";

const TYPING_DEBOUNCE_MS = 300;
const MAX_RESULTS = 4;

export class ItemPicker {
  /** The chosen item's `id`, `kind`, `document`, `title` and `text`, or null. */
  item;
  #onChoose;

  /** Searches for `query` at once. `onChoose` is called with each choice. */
  constructor(query, initialItem, onChoose) {
    this.item = initialItem;
    this.#onChoose = onChoose;
    const input = createElement("input", { type: "search", dir: "auto", value: query });
    const panel = new AsyncPanel(() => this.#search(input.value.trim()));
    let debounceTimer = null;
    input.oninput = (event) => {
      event.stopPropagation(); // a search changes nothing in the enclosing form
      clearTimeout(debounceTimer);
      debounceTimer = setTimeout(() => panel.refresh(), TYPING_DEBOUNCE_MS);
    };
    this.element = createElement(
      "div.stack",
      createField("Search the knowledge", input),
      panel.element,
    );
  }

  async #search(question) {
    const { candidates = [] } = question ? await postJson("knowledge/search", { question }) : {};
    const results = candidates.filter(
      ({ id, kind }) => id !== this.item?.id && ["answer", "passage"].includes(kind),
    );
    // The chosen item stays listed, so that what will be saved is always visible.
    const items = [this.item, ...results].filter(Boolean).slice(0, MAX_RESULTS);
    if (items.length === 0) return createEmptyState("Nothing matches. Try other words.");
    const attributes = { role: "radiogroup", "aria-label": "Answers and passages" };
    return createElement("div.options", attributes, items.map(this.#createOption, this));
  }

  #createOption(item) {
    const oninput = () => {
      this.item = item;
      this.#onChoose(item);
    };
    return createElement(
      "label.option",
      createElement("input", { type: "radio", name: "item", checked: item === this.item, oninput }),
      createElement(
        "div",
        createElement("small", { dir: "auto" }, formatItemOrigin(item)),
        createElement("p.clamped", { dir: "auto" }, item.text),
      ),
    );
  }
}
