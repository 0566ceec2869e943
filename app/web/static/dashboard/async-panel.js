// A part of a view that loads from the server, with loading and error states.

import { suspendClicks } from "../click-guard.js";
import { waitUntilReachable } from "../connection.js";
import { getElement } from "../dom.js";
import { ConnectionError, getErrorMessage } from "../errors.js";
import { createElement, createEmptyState, setChildren } from "./components.js";

export class AsyncPanel {
  element = createElement("div.panel", { tabindex: -1 }, createEmptyState("Loading…"));
  #loadContent;
  #latestLoad = null;
  #hasContent = false;

  /** `loadContent` resolves to the children. It is called now, and on each `refresh`. */
  constructor(loadContent) {
    this.#loadContent = loadContent;
    this.refresh();
  }

  get isLoading() {
    return this.element.classList.contains("loading");
  }

  async refresh() {
    this.#setLoading(true);
    const load = this.#loadContent().catch((error) => this.#createErrorState(error));
    this.#latestLoad = load;
    const content = await load;
    // A slow response must not replace a newer one.
    if (load !== this.#latestLoad) return;
    this.setContent(content);
    this.#setLoading(false);
  }

  async waitUntilLoaded() {
    while (this.isLoading) await this.#latestLoad;
  }

  setContent(content) {
    const hadFocus = this.element.contains(document.activeElement);
    setChildren(this.element, content);
    if (hadFocus) this.element.focus({ preventScroll: true });
    // A change of height also moves the buttons of the panels below.
    if (this.#hasContent) suspendClicks(getElement("view"));
    this.#hasContent = true;
  }

  #setLoading(isLoading) {
    this.element.classList.toggle("loading", isLoading);
    const view = getElement("view");
    view.ariaBusy = String(isLoading || view.querySelector(".loading") !== null);
  }

  #createErrorState(error) {
    const message = createElement("p", getErrorMessage(error));
    const retryButton = createElement("button", { onclick: () => this.refresh() }, "Try again");
    const errorState = createElement("div.error-state", { role: "alert" }, message, retryButton);
    if (error instanceof ConnectionError) {
      waitUntilReachable().then(() => errorState.isConnected && this.refresh());
    }
    return errorState;
  }
}
