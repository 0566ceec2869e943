// Messages as chat bubbles, and the badges that describe a reply.

import { createBadge, createElement } from "./components.js";
import { formatInteger, formatPercent } from "./format.js";
import { createIcon } from "./icons.js";
import { explainTerms } from "./terms.js";

const SPEAKERS = { user: "Visitor", assistant: "Bot", human: "Operator", tool: "Tool" };

export const SOURCE_LABELS = {
  answer: "Approved answer",
  excerpt: "Excerpt",
  generated: "Generated",
  fallback: "Declined",
  small_talk: "Small talk",
  rule: "Rule",
  moderation: "Moderated",
  human: "Operator",
};
const SOURCE_VARIANTS = { answer: "success", excerpt: "success", fallback: "warning" };

/**
 * Each of `messages` has `role` and `content`, and optionally the `footer` elements to show below
 * it. System messages are skipped.
 */
export function createTranscript(messages) {
  const shownMessages = messages.filter(({ role }) => role in SPEAKERS);
  return createElement("div.transcript", shownMessages.map(createMessage));
}

export const createSourceBadge = (source) =>
  source && createBadge(SOURCE_LABELS[source], SOURCE_VARIANTS[source]);

/** For a fallback, `confidence` is that of the best candidate, which was rejected. */
export function createConfidenceNote({ source, confidence }) {
  if (confidence === null) return null;
  const prefix = source === "fallback" ? "best candidate had " : "";
  return createElement("small", explainTerms(`${prefix}${formatPercent(confidence)} confidence`));
}

/** Returns null if `count` is 0. */
export function createThumbBadge(isUp, count = 1) {
  if (count === 0) return null;
  const direction = isUp ? "up" : "down";
  const text = count === 1 ? `Thumb ${direction}` : `${formatInteger(count)} ${direction}`;
  const icon = createIcon(isUp ? "thumbUp" : "thumbDown");
  return createBadge([icon, text], isUp ? "success" : "danger");
}

export const createRemark = (label, text) =>
  createElement(
    "p.remark",
    createElement("small", label),
    createElement("span", { dir: "auto" }, text),
  );

const createMessage = ({ role, content, footer, isMarked = false }) =>
  createElement(
    `div.message.${role}`,
    { "aria-current": isMarked && "true" },
    createElement("span.visually-hidden", `${SPEAKERS[role]}: `),
    createElement("p.bubble", { dir: "auto" }, content || createElement("em.muted", "(empty)")),
    footer,
  );
