// One message and its reply.

import { bindCopyButton } from "./clipboard.js";
import { cloneTemplate } from "./dom.js";
import { MarkdownView } from "./markdown.js";
import { translate } from "./page-config.js";
import { createReplyRating } from "./rating.js";

const FINISH_REASON_LABELS = { length: "Reached the length limit", cancelled: "Stopped" };

export class TurnView {
  element = cloneTemplate("turn");
  replyId = null;
  replyText = "";
  #markdownView = new MarkdownView(this.element.querySelector(".reply"));
  #animationFrameId = null;
  #ratingControl = null;
  #callbacks;

  /** `callbacks` has `onRegenerate(view)` and `reloadConversation()`. */
  constructor(message, callbacks) {
    this.message = message;
    this.#callbacks = callbacks;
    this.element.querySelector(".message").textContent = message;
    // Screen readers then wait for the complete reply instead of reading out each token.
    this.element.setAttribute("aria-busy", true);
  }

  appendText(text) {
    this.replyText += text;
    cancelAnimationFrame(this.#animationFrameId);
    this.#animationFrameId = requestAnimationFrame(() => this.#markdownView.render(this.replyText));
  }

  /** Renders a finished `turn`. A repeated call updates the reply, and keeps the rating control. */
  renderTurn(turn) {
    this.replyId = turn.id;
    this.replyText = turn.reply;
    this.element.removeAttribute("aria-busy");
    // A person's reply, and a message to them, have no controls: there is nothing to train.
    if (turn.rule?.intent === "handoff_relay") return this.#markAsRelayed();
    this.#markdownView.render(turn.reply);
    if (turn.source === "human") return this.#markAsHuman();
    const needsPerson = turn.source === "fallback" || turn.rule?.intent === "handoff_offer";
    this.element.classList.toggle("needs-person", needsPerson);
    this.#ratingControl ??= this.#appendControls(turn);
    this.#ratingControl.replyText = turn.reply;
    bindCopyButton(this.element.querySelector(".reply-tools .copy"), turn.reply);
    this.element.querySelector(".finish-reason").textContent = translate(
      FINISH_REASON_LABELS[turn.finish_reason] ?? "",
    );
    this.element.querySelector(".version").textContent = `v${turn.version}`;
    this.#renderSources(turn.citations ?? [], turn.passages ?? []);
  }

  #markAsRelayed() {
    this.element.classList.add("relayed");
    this.element.querySelector(".answer")?.replaceWith(cloneTemplate("relayed"));
  }

  /** The turn's message repeats the question that the person answers, so it is not shown. */
  #markAsHuman() {
    this.element.classList.add("human");
    this.element.querySelector(".message")?.remove();
    this.element.querySelector(".answer > img")?.replaceWith(cloneTemplate("author"));
  }

  #appendControls(turn) {
    const tools = cloneTemplate("reply-tools");
    tools.querySelector(".regenerate").onclick = () => this.#callbacks.onRegenerate(this);
    const control = createReplyRating(turn, this.#callbacks.reloadConversation);
    control.element.querySelector("[data-edit]").before(tools);
    control.element.querySelector(".actions").append(cloneTemplate("reply-metadata"));
    this.element.querySelector(".answer").append(control.element);
    return control;
  }

  /** A reply that an earlier release stored has `passageTitles`, but no `citations`. */
  #renderSources(citations, passageTitles) {
    for (const element of this.element.querySelectorAll(".sources, .citation")) element.remove();
    if (citations.length > 0) {
      this.#ratingControl.element.before(...citations.map(createCitation));
    } else if (passageTitles.length > 0) {
      const sources = cloneTemplate("sources");
      sources.textContent = translate("Sources: {titles}", { titles: passageTitles.join(" · ") });
      this.#ratingControl.element.before(sources);
    }
  }
}

/** Returns a disclosure element that opens to the text of `citation`. */
function createCitation(citation) {
  const element = cloneTemplate("citation");
  const pageLabel = citation.page && translate("page {page}", { page: citation.page });
  const labels = [citation.document, citation.title, pageLabel];
  const label = [...new Set(labels.filter(Boolean))].join(" · ") || translate("an approved answer");
  element.querySelector("summary").textContent = translate("Source: {label}", { label });
  const link = element.querySelector("a");
  if (/^https?:\/\//i.test(citation.url ?? "")) link.href = citation.url;
  else link.remove();
  new MarkdownView(element.querySelector(".citation-text")).render(citation.text);
  return element;
}
