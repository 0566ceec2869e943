// One topic: its counts, trend, nearest knowledge and conversations.

import { getJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import {
  createBackLink,
  createBadge,
  createCard,
  createElement,
  createEmptyGuide,
  createMetricTile,
  createViewLink,
  formatItemOrigin,
} from "./components.js";
import { createFixButton } from "./fix-dialog.js";
import { formatCount, formatDateTime, formatInteger } from "./format.js";
import {
  createComplaintBadges,
  createNeedBadge,
  createTopicFixButton,
  createTrendChart,
} from "./topic-parts.js";
import {
  createConfidenceNote,
  createRemark,
  createSourceBadge,
  createThumbBadge,
  createTranscript,
} from "./transcript.js";

export function createTopicDetail(id) {
  const heading = createElement("h1", { tabindex: -1, dir: "auto" }, "Topic");
  const panel = new AsyncPanel(async () => {
    try {
      const topic = await getJson(`topics/${encodeURIComponent(id)}`);
      heading.textContent = topic.label;
      return renderTopic(topic, () => panel.refresh());
    } catch (error) {
      if (error.status !== 404) throw error;
      const text = "Its questions have been regrouped or deleted.";
      return createEmptyGuide("topics", "This topic no longer exists", text);
    }
  });
  return [createElement("div", createBackLink("topics", "Topics"), heading), panel.element];
}

function renderTopic(topic, onFixed) {
  const fixOptions = { label: "Fix this topic", class: "primary end", onFixed };
  const complaints = createComplaintBadges(topic);
  return [
    createElement(
      "div.row",
      createNeedBadge(topic),
      createElement(
        "span.muted",
        `${formatInteger(topic.open_count)} of ${formatCount(topic.question_count, "question")} to fix`,
      ),
      createTopicFixButton(topic, fixOptions),
    ),
    createElement(
      "div.tiles",
      createMetricTile("Declined", formatInteger(topic.fallback_count), "got the fallback reply"),
      createMetricTile("Thumbed down", formatInteger(topic.thumbs_down_count), "by a visitor"),
      createMetricTile("Unsure", formatInteger(topic.low_confidence_count), "low confidence"),
      createMetricTile("Frustrated", formatInteger(topic.frustration_count), "in the next message"),
    ),
    createElement(
      "div.two-columns",
      createTrendCard(topic.trend),
      topic.suggestion && createSuggestionCard(topic),
      complaints.length > 0 && createCard("Comments say", createElement("div.row", complaints)),
    ),
    createElement("h2.section-title", "Example conversations"),
    createElement(
      "ul.stack",
      topic.conversations.map((conversation) => createExampleCard(conversation, onFixed)),
    ),
  ];
}

const createTrendCard = (trend) =>
  createCard(
    "Questions over time",
    createTrendChart(trend),
    createElement(
      "div.row",
      trend.length > 0 && createElement("small", `Since ${formatDateTime(trend[0].start)}`),
      createElement("small.end.trend-key", "Failed"),
    ),
  );

const createSuggestionCard = ({ needs, suggestion }) =>
  createCard(
    needs === "link" ? "This may be the answer" : "The nearest knowledge",
    createElement("small", { dir: "auto" }, formatItemOrigin(suggestion)),
    createElement("p.plain-text", { dir: "auto" }, suggestion.text),
  );

function createExampleCard(conversation, onFixed) {
  const { reply_id: replyId, question, score, comments } = conversation;
  const footer = [
    createElement(
      "div.row",
      createSourceBadge(conversation.source),
      Boolean(score) && createThumbBadge(score > 0),
      createConfidenceNote(conversation),
    ),
    comments.map((comment) => createRemark("Comment", comment)),
  ];
  const reply = { role: "assistant", content: conversation.reply, footer };
  return createElement(
    "li.card",
    createTranscript([...conversation.messages, reply]),
    createElement(
      "div.row.card-footer",
      createElement("small", formatDateTime(conversation.created_at)),
      conversation.is_open && createBadge("To fix", "warning"),
      createElement("span.end", createViewLink("conversations", { conversation: replyId }, "Open")),
      createFixButton(() => ({ question, replyId }), { label: "Fix only this", onFixed }),
    ),
  );
}
