// The rating control (thumbs, comment and correction) of a reply or of a conversation.

import { requestAsUser } from "./api.js";
import { confirmAction } from "./dialog.js";
import { cloneTemplate } from "./dom.js";
import { announceToScreenReader, clearNotice, showError } from "./notice.js";
import { translate } from "./page-config.js";
import { getState, setState } from "./session-state.js";

const TEXT_FIELDS = ["comment", "correction"];
const EDITOR_LABELS = { comment: "Your comment", correction: "The reply you wanted" };
const REMOVAL_WARNINGS = {
  comment: "Your comment will be removed with it.",
  correction: "Your better reply will be removed with it.",
  "comment,correction": "Your comment and better reply will be removed with it.",
};
const UNCHANGED_CORRECTION_HINT = "This is the same as the bot's reply. Change it, or cancel.";

/** `reloadConversation` resolves to the conversation as stored, or to null if there is none. */
export function createReplyRating({ id, reply, rating }, reloadConversation) {
  return new RatingControl({
    thumbLabels: { up: translate("Good reply"), down: translate("Bad reply") },
    subject: { reply_id: id },
    deletePath: `ratings/${id}`,
    rating,
    replyText: reply,
    async fetchRating() {
      const conversation = await reloadConversation();
      return conversation?.turns.find((turn) => turn.id === id)?.rating;
    },
  });
}

export function createConversationRating({ id, rating }, reloadConversation) {
  const control = new RatingControl({
    thumbLabels: { up: translate("Good conversation"), down: translate("Bad conversation") },
    subject: { conversation_id: id },
    deletePath: `conversations/${id}/rating`,
    rating,
    fetchRating: async () => (await reloadConversation())?.rating,
  });
  control.element.querySelector("[data-edit=correction]").remove();
  control.element.querySelector(".actions").prepend(translate("How is this conversation?"));
  return control;
}

/** A textarea converts line endings to "\n", and the server trims. */
const normalizeText = (text) => (text ?? "").replace(/\r\n?/g, "\n").trim();

class RatingControl {
  element = cloneTemplate("rating");
  replyText;
  #editor = this.element.querySelector(".editor");
  #textarea = this.element.querySelector("textarea");
  #hint = this.element.querySelector(".hint");
  #editedField = null;
  #updateQueue = Promise.resolve();
  #conflictCount = 0;
  #subject;
  #deletePath;
  #rating;
  #fetchRating;

  constructor({ thumbLabels, subject, deletePath, rating, fetchRating, replyText = "" }) {
    this.replyText = replyText;
    this.#subject = subject;
    this.#deletePath = deletePath;
    this.#rating = rating ?? null;
    this.#fetchRating = fetchRating;
    this.#bindButtons(thumbLabels);
    this.#bindEditor();
    this.#setEditedField(getState(this.#getStateKey("editing")));
  }

  #bindButtons(thumbLabels) {
    for (const thumb of this.element.querySelectorAll(".thumb")) {
      const score = Number(thumb.dataset.score);
      thumb.title = score > 0 ? thumbLabels.up : thumbLabels.down;
      thumb.setAttribute("aria-label", thumb.title);
      thumb.onclick = () => this.#enqueueUpdate(() => this.#toggleThumb(score));
    }
    for (const button of this.element.querySelectorAll("[data-edit]")) {
      button.onclick = () => this.#openEditor(button.dataset.edit);
    }
  }

  #bindEditor() {
    this.#textarea.oninput = () => {
      this.#hint.textContent = "";
      this.#setDraft(this.#editedField, this.#textarea.value);
    };
    this.#editor.onreset = () => {
      this.#setDraft(this.#editedField, null);
      this.#closeEditor();
    };
    this.#editor.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#editor.requestSubmit();
      if (event.key !== "Escape" || event.isComposing) return;
      event.stopPropagation();
      // Unlike Cancel, this keeps the draft: Escape is also pressed to stop a reply.
      this.#closeEditor();
    };
    this.#editor.onsubmit = (event) => {
      event.preventDefault();
      const field = this.#editedField;
      const text = this.#textarea.value;
      this.#enqueueUpdate(() => this.#saveText(field, text));
    };
  }

  #getStateKey(name) {
    return `${name}:${this.#subject.reply_id ?? this.#subject.conversation_id}`;
  }

  #getDraft(field) {
    return getState(this.#getStateKey(field));
  }

  #setDraft(field, text) {
    setState(this.#getStateKey(field), text);
  }

  /** Serializes updates, since each one's precondition is the id that the previous one returned. */
  #enqueueUpdate(update) {
    clearNotice();
    const conflictCountAtEnqueue = this.#conflictCount;
    this.#updateQueue = this.#updateQueue.then(async () => {
      // The user chose this update before seeing the rating that a conflict has loaded since.
      if (this.#conflictCount !== conflictCountAtEnqueue) return;
      try {
        await update();
      } catch (error) {
        if (error.code === "stale_rating") await this.#reloadAfterConflict();
        showError(error);
      }
      this.#render();
    });
  }

  async #reloadAfterConflict() {
    this.#rating = (await this.#fetchRating()) ?? null;
    this.#conflictCount += 1;
  }

  #isThumbPressed(score) {
    return Math.sign(this.#rating?.score) === score;
  }

  #toggleThumb(score) {
    return this.#isThumbPressed(score) ? this.#deleteRating() : this.#saveRating({ score });
  }

  async #deleteRating() {
    const rating = this.#rating;
    const savedFields = TEXT_FIELDS.filter((field) => rating[field]);
    if (savedFields.length > 0 && !(await confirmRatingDeletion(savedFields))) return;
    await requestAsUser("DELETE", `${this.#deletePath}?expected_rating_id=${rating.id}`);
    // The editor offers the deleted text again if the user rates anew.
    for (const field of savedFields) this.#setDraft(field, this.#getDraft(field) ?? rating[field]);
    this.#rating = null;
    if (this.#editedField === "comment") this.#closeEditor();
  }

  async #saveText(field, text) {
    const newText = normalizeText(text);
    if (field === "correction" && newText && newText === normalizeText(this.replyText)) {
      this.#hint.textContent = translate(UNCHANGED_CORRECTION_HINT);
      return;
    }
    if (field === "comment" && newText && !this.#rating) {
      this.#hint.textContent = translate("A comment is part of a rating. Choose a thumb first.");
      return;
    }
    if (newText !== normalizeText(this.#rating?.[field])) await this.#saveRating({ [field]: text });
    // The user may have typed more during the request.
    if (this.#getDraft(field) === text) this.#setDraft(field, null);
    if (this.#editedField === field && this.#textarea.value === text) this.#closeEditor();
  }

  async #saveRating(changes) {
    // A correction without a thumb counts as a thumb down.
    const { id = null, score, comment, correction } = this.#rating ?? { score: -1 };
    const body = {
      ...this.#subject,
      score,
      comment,
      correction,
      ...changes,
      expected_rating_id: id,
    };
    this.#rating = await requestAsUser("POST", "ratings", body);
    announceToScreenReader(translate("Thank you. Your rating is saved."));
  }

  #openEditor(field) {
    this.#setEditedField(field);
    this.#textarea.focus();
    this.#editor.scrollIntoView({ block: "nearest" });
  }

  #closeEditor() {
    this.element.querySelector(`[data-edit=${this.#editedField}]`)?.focus();
    this.#setEditedField(null);
  }

  #setEditedField(field) {
    this.#editedField = field;
    setState(this.#getStateKey("editing"), field);
    this.#hint.textContent = "";
    if (field) {
      const defaultText = field === "correction" ? this.replyText : "";
      this.#textarea.value = this.#getDraft(field) ?? this.#rating?.[field] ?? defaultText;
      this.#editor.querySelector("small").textContent = translate(EDITOR_LABELS[field]);
    }
    this.#render();
  }

  #render() {
    for (const thumb of this.element.querySelectorAll(".thumb")) {
      thumb.setAttribute("aria-pressed", this.#isThumbPressed(Number(thumb.dataset.score)));
    }
    for (const field of TEXT_FIELDS) {
      const savedText = this.#rating?.[field];
      // After a conflict it stays beside the editor, so that the user sees what Save would replace.
      const isReplacedByEditor = this.#editedField === field && this.#conflictCount === 0;
      const paragraph = this.element.querySelector(`.saved-text.${field}`);
      paragraph.hidden = !savedText || isReplacedByEditor;
      paragraph.querySelector("span").textContent = savedText;
    }
    // A comment is part of a rating, so it needs a thumb first.
    this.element.querySelector("[data-edit=comment]").hidden = !this.#rating;
    this.#editor.hidden = !this.#editedField;
  }
}

function confirmRatingDeletion(savedFields) {
  return confirmAction({
    title: translate("Remove your rating?"),
    body: [translate(REMOVAL_WARNINGS[savedFields.join()])],
    confirmLabel: translate("Remove"),
    cancelLabel: translate("Keep"),
    isDestructive: true,
  });
}
