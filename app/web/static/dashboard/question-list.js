// An editable list of the questions that an answer is for.

import { createElement } from "./components.js";
import { createIcon } from "./icons.js";

/** `element` fires "input" after any change. */
export class QuestionList {
  #rows = createElement("div.question-rows");

  constructor(questions, hint) {
    const addButton = createElement(
      "button.link-button",
      { type: "button", onclick: () => this.#addRow("").focus() },
      "Add a question",
    );
    this.element = createElement(
      "fieldset.questions",
      createElement("legend", "Questions"),
      createElement("p.hint", hint),
      this.#rows,
      addButton,
    );
    for (const question of questions.length > 0 ? questions : [""]) this.#addRow(question);
  }

  getQuestions() {
    const inputs = [...this.#rows.querySelectorAll("textarea")];
    const values = inputs.map(({ value }) => value.trim());
    return [...new Set(values.filter(Boolean))];
  }

  addQuestion(question) {
    this.#addRow(question);
    this.#rows.scrollTop = this.#rows.scrollHeight;
    this.#notifyChange();
  }

  #addRow(question) {
    // A textarea wraps, so that personal details at the end of a long question are visible.
    const attributes = { rows: 1, dir: "auto", "aria-label": "Question" };
    const input = createElement("textarea", attributes, question);
    const removeButton = createElement(
      "button.text-button",
      { type: "button", "aria-label": "Remove question", onclick: () => this.#removeRow(row) },
      createIcon("close"),
    );
    const row = createElement("div.question-row", input, removeButton);
    this.#rows.append(row);
    return input;
  }

  #removeRow(row) {
    const neighbor = row.nextElementSibling ?? row.previousElementSibling;
    row.remove();
    (neighbor?.querySelector("button") ?? this.#addRow("")).focus();
    this.#notifyChange();
  }

  #notifyChange() {
    this.element.dispatchEvent(new Event("input", { bubbles: true }));
  }
}
