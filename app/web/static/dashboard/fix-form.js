// The fields of a fix: its kind, the reply, and the questions that get it.

import { createElement, createField } from "./components.js";
import { ItemPicker } from "./item-picker.js";
import { QuestionList } from "./question-list.js";

const KIND_LABELS = {
  answer: "Write an answer",
  link: "Use an existing one",
  out_of_scope: "Out of scope",
};
const QUESTIONS_HINT =
  "Visitors wrote these. Remove names and other personal details, and any question that doesn't belong.";
const OUT_OF_SCOPE_HINT =
  "The bot will decline these questions and ones like them, and they will leave the inbox.";

const getFullText = (item) => item.full_text ?? item.text;

/** `element` fires "input" after any change. */
export class FixForm {
  #kind;
  #replyId;
  #suggestion;
  #questionList;
  #picker = null;
  #answerInput = createElement("textarea", { rows: 5, dir: "auto" });
  #excerptInput = createElement("textarea", { rows: 4, dir: "auto" });
  #excerptField = createField("The part of the passage to send", this.#excerptInput);
  #sections = {
    answer: createField("Answer", this.#answerInput),
    link: createElement("div.stack", this.#excerptField),
    out_of_scope: createElement("p.callout", OUT_OF_SCOPE_HINT),
  };

  constructor({ questions, answer, replyId, kind, suggestion }) {
    this.#replyId = replyId;
    this.#suggestion = suggestion;
    this.#answerInput.value = answer;
    this.#questionList = new QuestionList(questions, QUESTIONS_HINT);
    this.element = createElement(
      "div.form",
      this.#questionList.element,
      this.#createKindSwitch(kind),
      Object.values(this.#sections),
    );
    this.#selectKind(kind);
  }

  /** Returns the instruction for what the fix still lacks, or null if it is complete. */
  findMissingInput() {
    const { kind, questions, answer, item_id: itemId } = this.getBody();
    if (kind === "answer" && !answer) return "Write the answer.";
    if (kind === "link" && !itemId) return "Choose an answer or a passage.";
    if (kind === "link" && answer && !getFullText(this.#picker.item).includes(answer)) {
      return "You can only shorten the passage. To reword it, write an answer.";
    }
    return questions.length === 0 ? "Add at least one question." : null;
  }

  addQuestion(question) {
    this.#questionList.addQuestion(question);
  }

  /** Returns the request body of the fix routes. */
  getBody() {
    const questions = this.#questionList.getQuestions();
    const body = { kind: this.#kind, questions, reply_id: this.#replyId };
    if (this.#kind === "answer") body.answer = this.#answerInput.value.trim();
    if (this.#kind === "link") {
      body.item_id = this.#picker.item?.id;
      if (!this.#excerptField.hidden) body.answer = this.#excerptInput.value.trim() || undefined;
    }
    return body;
  }

  #createKindSwitch(initialKind) {
    const options = Object.entries(KIND_LABELS).map(([kind, label]) => {
      const oninput = () => this.#selectKind(kind);
      const attributes = { type: "radio", name: "kind", checked: kind === initialKind, oninput };
      return createElement("label", createElement("input", attributes), label);
    });
    return createElement(
      "div.segmented",
      { role: "radiogroup", "aria-label": "Kind of fix" },
      options,
    );
  }

  #selectKind(selectedKind) {
    this.#kind = selectedKind;
    for (const [kind, section] of Object.entries(this.#sections)) {
      section.hidden = kind !== selectedKind;
    }
    if (selectedKind === "link" && !this.#picker) {
      const [query = ""] = this.#questionList.getQuestions();
      this.#picker = new ItemPicker(query, this.#suggestion, (item) => this.#showExcerpt(item));
      this.#sections.link.prepend(this.#picker.element);
      this.#showExcerpt(this.#suggestion);
    }
  }

  #showExcerpt(item) {
    this.#excerptField.hidden = item?.kind !== "passage";
    if (!item) return;
    // The excerpt of a table joins its header to a row, so it is no part of the passage.
    const fullText = getFullText(item);
    this.#excerptInput.value = fullText.includes(item.text) ? item.text : fullText;
  }
}
