// A modal form. It stays open, with its input, until `save` has succeeded.

import { showDialog } from "../dialog.js";
import { getElement } from "../dom.js";
import { getErrorMessage } from "../errors.js";
import { createElement, setChildren } from "./components.js";

export class EditorDialog {
  #element = createElement("dialog.editor", { "aria-labelledby": "editor-title" });

  /** Resolves once the dialog has closed. Call `renderForm` first. */
  async show() {
    getElement("shell").append(this.#element);
    await showDialog(this.#element);
    this.#element.remove();
  }

  close() {
    this.#element.close();
  }

  /**
   * Replaces the content. `note` is shown beside the buttons, which call `save` and `cancel`. An
   * error of either is displayed.
   */
  renderForm({ title, fields, note, saveLabel, save, cancelLabel = "Cancel", cancel }) {
    const errorText = createElement("p.error-text", { role: "alert" });
    const saveButton = createElement("button.primary", saveLabel);
    const cancelButton = createElement("button", { type: "button" }, cancelLabel);
    const runAction = async (action) => {
      if (saveButton.ariaDisabled) return;
      // Closing meanwhile would hide the result of a request that can't be canceled.
      this.#element.setAttribute("closedby", "none");
      saveButton.ariaDisabled = cancelButton.ariaDisabled = "true";
      errorText.textContent = "";
      try {
        await action();
      } catch (error) {
        errorText.textContent = getErrorMessage(error);
      } finally {
        this.#element.removeAttribute("closedby");
        saveButton.ariaDisabled = cancelButton.ariaDisabled = null;
      }
    };
    cancelButton.onclick = () => runAction(cancel ?? (() => this.close()));
    const onsubmit = (event) => {
      event.preventDefault();
      runAction(save);
    };
    const form = createElement(
      "form",
      { onsubmit, onkeydown: submitOnlyWithModifier },
      createElement("h2", { id: "editor-title", tabindex: -1, autofocus: true }, title),
      createElement("div.editor-body", fields),
      createElement(
        "div.editor-footer",
        errorText,
        createElement("div.editor-note", note),
        createElement("div.buttons", cancelButton, saveButton),
      ),
    );
    setChildren(this.#element, form);
    if (this.#element.open) form.querySelector("h2").focus();
  }
}

/** Enter in a text field must not publish a draft. Ctrl+Enter does, from anywhere. */
function submitOnlyWithModifier(event) {
  if (event.key !== "Enter" || event.isComposing) return;
  const hasModifier = event.ctrlKey || event.metaKey;
  if (hasModifier || event.target.matches("input")) event.preventDefault();
  if (hasModifier && !event.repeat) event.currentTarget.requestSubmit();
}
