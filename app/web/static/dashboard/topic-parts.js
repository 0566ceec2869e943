// What the list of topics and a topic's own page both show.

import { getJson } from "./admin-api.js";
import { createBadge, createElement } from "./components.js";
import { createFixButton } from "./fix-dialog.js";
import { formatCount, formatDateTime, formatInteger } from "./format.js";

export function createNeedBadge({ open_count: openCount, needs }) {
  if (openCount === 0) return createBadge("Nothing to fix", "success");
  if (needs === "link") return createBadge("Needs a link to an existing answer", "info");
  return createBadge("Needs a new answer", "warning");
}

export const createComplaintBadges = ({ complaints }) =>
  Object.entries(complaints)
    .filter(([, count]) => count > 0)
    .toSorted(([, first], [, second]) => second - first)
    .map(([kind, count]) => createBadge(`“${kind.replaceAll("_", " ")}” ×${formatInteger(count)}`));

export function listFailureCounts(topic) {
  const countsByLabel = {
    declined: topic.fallback_count,
    "thumbed down": topic.thumbs_down_count,
    unsure: topic.low_confidence_count,
    frustrated: topic.frustration_count,
  };
  return Object.entries(countsByLabel)
    .filter(([, count]) => count > 0)
    .map(([label, count]) => `${formatInteger(count)} ${label}`);
}

/** One bar for each interval's questions, whose colored part is its failures. */
export function createTrendChart(trend) {
  const maxCount = Math.max(1, ...trend.map((point) => point.question_count));
  const bars = trend.map(({ start, question_count: count, failure_count: failureCount }) => {
    const title = `${formatDateTime(start)}: ${formatInteger(failureCount)} of ${formatCount(count, "question")} failed`;
    const bar = createElement("span", { title });
    bar.style.setProperty("--height", count / maxCount);
    bar.style.setProperty("--failed", failureCount / (count || 1));
    return bar;
  });
  const failureCounts = trend.map((point) => point.failure_count).join(", ");
  const attributes = { role: "img", "aria-label": `Failures over time: ${failureCounts}` };
  return createElement("div.trend", attributes, bars);
}

export function createTopicFixButton(topic, buttonOptions) {
  async function loadFixOptions() {
    const { conversations, needs, suggestion } = topic.conversations
      ? topic
      : await getJson(`topics/${topic.id}`);
    // A question that already gets a good reply must not be given another.
    const openConversations = conversations.filter(({ is_open: isOpen }) => isOpen);
    const sources = openConversations.length > 0 ? openConversations : conversations.slice(0, 1);
    return {
      questions: [...new Set(sources.map(({ question }) => question))],
      kind: needs,
      suggestion: needs === "link" ? suggestion : null,
    };
  }
  return createFixButton(loadFixOptions, buttonOptions);
}
