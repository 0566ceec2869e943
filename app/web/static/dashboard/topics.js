// The inbox: clusters of logged questions, by what fixing them would gain.

import {
  createElement,
  createEmptyGuide,
  createTabs,
  createViewHeader,
  createViewLink,
} from "./components.js";
import { createFixList } from "./fixes.js";
import { formatCount, formatInteger } from "./format.js";
import { PaginatedList } from "./paginated-list.js";
import { createTopicDetail } from "./topic-detail.js";
import {
  createComplaintBadges,
  createNeedBadge,
  createTopicFixButton,
  createTrendChart,
  listFailureCounts,
} from "./topic-parts.js";

const DESCRIPTION = "What visitors ask about, with the topics that fail the most first.";
const TABS = { "": "To fix", fixes: "Fixes" };

export function createTopicsView(params) {
  if (params.has("id")) return createTopicDetail(params.get("id"));
  const tab = params.get("tab") === "fixes" ? "fixes" : "";
  const list = tab === "fixes" ? createFixList() : createTopicList();
  return [createViewHeader("Topics", DESCRIPTION), createTabs("topics", TABS, tab), list.element];
}

function createTopicList() {
  const list = new PaginatedList("topics", {
    pageSize: 20,
    renderNote: ({ total, question_count: questionCount }) =>
      total > 0 &&
      createElement(
        "small",
        `${formatCount(questionCount, "question")} in ${formatCount(total, "topic")}`,
      ),
    renderRows(topics) {
      const rows = topics.map((topic) => createTopicRow(topic, () => list.refresh()));
      return createElement("ul.list", rows);
    },
    renderEmpty: () =>
      createEmptyGuide(
        "topics",
        "No topics yet",
        "Questions are grouped here within minutes of being asked, with the ones that the bot declined or got wrong first.",
        createViewLink("start", {}, "Get started"),
      ),
  });
  return list;
}

function createTopicRow(topic, onFixed) {
  const counts = [formatCount(topic.question_count, "question"), ...listFailureCounts(topic)];
  return createElement(
    "li.topic",
    createElement(
      "div.figure",
      { "data-resolved": topic.open_count === 0 },
      createElement("strong", formatInteger(topic.open_count)),
      createElement("small", "to fix"),
    ),
    createElement(
      "div.list-main",
      createElement("h2", createViewLink("topics", { id: topic.id }, topic.label)),
      createElement("small", counts.join(" · ")),
      createElement("div.row", createNeedBadge(topic), createComplaintBadges(topic)),
    ),
    createTrendChart(topic.trend),
    createTopicFixButton(topic, { onFixed, "aria-label": `Fix: ${topic.label}` }),
  );
}
