// The queue of visitors who asked for a person.

import { createActionButton, showToast } from "./actions.js";
import { postJson } from "./admin-api.js";
import {
  createBadge,
  createElement,
  createEmptyGuide,
  createField,
  createTabs,
  createTextList,
  createViewHeader,
  createViewLink,
  setChildren,
} from "./components.js";
import { FilterForm } from "./filter-form.js";
import { openFixDialog } from "./fix-dialog.js";
import { formatDateTime } from "./format.js";
import { PaginatedList } from "./paginated-list.js";
import { refreshStatus, subscribeToStatus } from "./status.js";
import { createTranscript } from "./transcript.js";

const DESCRIPTION = "Your reply appears in the visitor's conversation. Nothing is trained on it.";
const STATUS_BADGES = {
  waiting: ["Waiting", "warning"],
  answered: ["Answered", "info"],
  closed: ["Closed", "neutral"],
};

export function createHandoffsView(params) {
  const isClosed = params.get("tab") === "closed";
  const status = isClosed ? "closed" : "open";
  // Cards outlive a render of the list, so that a new handoff discards no draft.
  const cardsById = new Map();
  const updateCard = (handoff) => {
    if (!cardsById.has(handoff.id)) cardsById.set(handoff.id, new HandoffCard(refreshList));
    return cardsById.get(handoff.id).update(handoff);
  };
  const statusInput = createElement("input", { type: "hidden", name: "status", value: status });
  const list = new PaginatedList("handoffs", {
    filterForm: new FilterForm(new URLSearchParams(), statusInput),
    renderNote: (response) => !response.handoff_enabled && createDisabledNote(),
    renderRows: (handoffs) => createElement("ul.stack", handoffs.map(updateCard)),
    renderEmpty: () => createEmptyQueue(isClosed),
    onPoll: (handoffs) => handoffs.forEach(updateCard),
  });
  function refreshList() {
    return Promise.all([list.refresh(), refreshStatus()]);
  }
  if (!isClosed) subscribeToStatus(list.element, () => list.pollForChanges());
  const tabs = createTabs("handoffs", { "": "Open", closed: "Closed" }, isClosed ? "closed" : "");
  return [createViewHeader("Handoffs", DESCRIPTION), tabs, list.element];
}

const createDisabledNote = () =>
  createElement(
    "p.callout.warning",
    createElement("span", "Handoff is off, so visitors are not offered a person."),
    createViewLink("settings", {}, "Settings"),
  );

function createEmptyQueue(isClosed) {
  if (isClosed)
    return createEmptyGuide("handoffs", "No closed handoffs", "Closed ones are kept here.");
  const text = "Visitors who ask for a person appear here, with their conversation and contact.";
  return createEmptyGuide("handoffs", "Nobody is waiting", text);
}

class HandoffCard {
  #header = createElement("div.row");
  #details = createElement("div.stack");
  #transcript = createElement("div.handoff-transcript", {
    role: "group",
    "aria-label": "Conversation",
    tabindex: 0,
  });
  #replyInput = createElement("textarea", {
    rows: 2,
    required: true,
    maxlength: 100_000,
    dir: "auto",
  });
  #replyForm;
  #element;
  #handoff = null;
  #refreshList;

  constructor(refreshList) {
    this.#refreshList = refreshList;
    const sendButton = createActionButton("Send", () => this.#sendReply(false), {
      class: "primary",
    });
    this.#replyInput.onkeydown = ({ key, ctrlKey, metaKey }) => {
      if (key === "Enter" && (ctrlKey || metaKey)) sendButton.click();
    };
    const buttons = createElement(
      "div.row",
      sendButton,
      createActionButton("Send and close", () => this.#sendReply(true)),
      createActionButton("Close", () => this.#closeHandoff(), { class: "text-button end" }),
    );
    this.#replyForm = createElement(
      "div.stack",
      createField("Your reply", this.#replyInput),
      buttons,
    );
    const parts = [this.#header, this.#details, this.#transcript, this.#replyForm];
    this.#element = createElement("li.card", parts);
  }

  /** Renders `handoff` unless it is unchanged or outdated. Returns the card's element. */
  update(handoff) {
    const isOutdated = Date.parse(handoff.updated_at) < Date.parse(this.#handoff?.updated_at);
    if (isOutdated || JSON.stringify(handoff) === JSON.stringify(this.#handoff))
      return this.#element;
    this.#handoff = handoff;
    setChildren(
      this.#header,
      createBadge(...STATUS_BADGES[handoff.status]),
      createViewLink(
        "conversations",
        { conversation: handoff.conversation_id },
        "Whole conversation",
      ),
      createElement("small.end", formatDateTime(handoff.updated_at)),
    );
    setChildren(
      this.#details,
      createTextList({ Contact: handoff.contact ?? "Not given", Message: handoff.message }),
      handoff.webhook_error && createWebhookWarning(handoff),
    );
    setChildren(this.#transcript, createTranscript(handoff.turns.flatMap(toMessages)));
    this.#replyForm.hidden = handoff.status === "closed";
    return this.#element;
  }

  async #sendReply(shouldClose) {
    const text = this.#replyInput.value.trim();
    this.#replyInput.value = text;
    if (!this.#replyInput.reportValidity()) return;
    const path = `handoffs/${this.#handoff.id}/replies`;
    this.update(await postJson(path, { text, close: shouldClose }));
    if (this.#replyInput.value === text) this.#replyInput.value = "";
    showToast(shouldClose ? "Sent. The handoff is now under Closed." : "Sent.");
    await (shouldClose ? this.#refreshList() : refreshStatus());
  }

  async #closeHandoff() {
    await postJson(`handoffs/${this.#handoff.id}/close`).finally(this.#refreshList);
    showToast("Closed. The bot answers this visitor again.");
  }
}

function createWebhookWarning({ webhook_error: error, webhook_due_at: dueAt }) {
  const nextStep = dueAt ? `Next attempt: ${formatDateTime(dueAt)}.` : "It won't be tried again.";
  return createElement("p.callout.warning", `The webhook failed (${error}). ${nextStep}`);
}

/** A person's turn repeats the question that it answers, so only its reply is a new message. */
function toMessages({ id: replyId, message, reply, source }) {
  if (source === "human") {
    const saveAsAnswer = () => openFixDialog({ question: message, answer: reply, replyId });
    const footer = createActionButton("Save as an answer", saveAsAnswer, { class: "link-button" });
    return [{ role: "human", content: reply, footer }];
  }
  const userMessage = { role: "user", content: message };
  return reply === null ? [userMessage] : [userMessage, { role: "assistant", content: reply }];
}
