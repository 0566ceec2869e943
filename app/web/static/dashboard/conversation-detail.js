// One conversation, with each reply's source, citations and ratings.

import { getJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import {
  createBackLink,
  createBadge,
  createElement,
  createViewLink,
  formatItemOrigin,
} from "./components.js";
import { createFixButton } from "./fix-dialog.js";
import { formatCount, formatDateTime } from "./format.js";
import {
  createConfidenceNote,
  createRemark,
  createSourceBadge,
  createThumbBadge,
  createTranscript,
} from "./transcript.js";

// These take precedence over the knowledge, so a fix would have no effect.
const SCRIPTED_SOURCES = new Set(["rule", "moderation"]);

/** `id` is that of a conversation, or of one of its replies, which is then marked. */
export function createConversationDetail(id) {
  const panel = new AsyncPanel(async () =>
    renderConversation(await getJson(`conversations/${encodeURIComponent(id)}`), id),
  );
  const heading = createElement("h1", { tabindex: -1 }, "Conversation");
  const backLink = createBackLink("conversations", "Conversations");
  return [createElement("div", backLink, heading), panel.element];
}

function renderConversation(conversation, markedReplyId) {
  const { user, turns, omitted_count: omittedCount } = conversation;
  const messages = turns.flatMap((turn) => [
    turn.message === null ? [] : { role: "user", content: turn.message },
    {
      role: turn.source === "human" ? "human" : "assistant",
      content: turn.reply,
      footer: createReplyFooter(turn),
      isMarked: turns.length > 1 && turn.reply_id === markedReplyId,
    },
  ]);
  return createElement(
    "section.card.conversation",
    createElement(
      "div.row.card-header",
      createViewLink("ratings", { user }, user),
      createElement("small.end", formatDateTime(turns[0].created_at)),
    ),
    omittedCount > 0 &&
      createElement(
        "p.hint",
        `${formatCount(omittedCount, "more reply", "more replies")} not shown.`,
      ),
    createTranscript([...conversation.earlier_messages, ...messages.flat()]),
    createRatings(conversation.ratings, "Whole conversation"),
  );
}

function createReplyFooter(turn) {
  const { reply_id: replyId, source, question } = turn;
  const answer = source === "human" ? turn.reply : "";
  const isFixable = source === "human" || (turn.learn && !SCRIPTED_SOURCES.has(source));
  return [
    createElement(
      "div.row",
      createSourceBadge(source),
      turn.superseded && createBadge("regenerated since"),
      !turn.learn && createBadge("kept out of learning"),
      createConfidenceNote(turn),
      turn.version !== null && source !== "human" && createElement("small", `v${turn.version}`),
      isFixable &&
        createFixButton(() => ({ question, answer, replyId }), { class: "link-button" }),
    ),
    turn.citations
      .filter((citation) => citation.document)
      .map((citation) =>
        createElement("small", { dir: "auto" }, `From ${formatItemOrigin(citation)}`),
      ),
    createRatings(turn.ratings),
  ];
}

const createRatings = (ratings, label) =>
  ratings.map(({ score, comment, correction }) => [
    createElement(
      "div.row",
      score === 0 ? createBadge("Neutral") : createThumbBadge(score > 0),
      label && createElement("small", label),
    ),
    comment && createRemark("Comment", comment),
    correction && createRemark("Correction", correction),
  ]);
