// A view's filters. Their values are mirrored in the URL fragment, so that a view can be linked to.

import { toQueryString } from "./admin-api.js";
import { createElement } from "./components.js";

const TYPING_DEBOUNCE_MS = 250;

/** Fires "change" when the values have changed. */
export class FilterForm extends EventTarget {
  #debounceTimer = null;

  /** `params` is the `URLSearchParams` with the initial values of the controls in `fields`. */
  constructor(params, ...fields) {
    super();
    this.element = createElement("form.filters", fields);
    for (const control of this.element.elements) {
      if (params.has(control.name)) control.value = params.get(control.name);
      if (control.selectedIndex === -1) control.selectedIndex = 0;
    }
    this.element.oninput = ({ target }) => {
      clearTimeout(this.#debounceTimer);
      const delayMs = target.matches("select") ? 0 : TYPING_DEBOUNCE_MS;
      this.#debounceTimer = setTimeout(() => this.#applyValues(), delayMs);
    };
    this.element.onsubmit = (event) => {
      event.preventDefault();
      this.#applyValues();
    };
  }

  getValues() {
    return Object.fromEntries(new FormData(this.element));
  }

  /** Fires a debounced "change" now, if one is pending. */
  flushPendingChange() {
    if (this.#debounceTimer !== null) this.#applyValues();
  }

  #applyValues() {
    clearTimeout(this.#debounceTimer);
    this.#debounceTimer = null;
    if (!this.element.isConnected) return;
    const route = location.hash.split("?")[0];
    history.replaceState(null, "", `${route}?${toQueryString(this.getValues())}`);
    this.dispatchEvent(new Event("change"));
  }
}
