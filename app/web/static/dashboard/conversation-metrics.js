// The report's conversation metrics: length, ratings, implicit feedback and toxicity.

import { createCard, createElement, createMetricTile, createTable } from "./components.js";
import {
  formatCount,
  formatDecimal,
  formatInteger,
  formatPercent,
  MISSING_VALUE,
} from "./format.js";

const TABLE_TITLE = "Conversations by version";
const FOOTNOTE =
  "Plain counts of what the worker has read so far. A signal counts for the reply that it followed, " +
  "and the detectors know only English. Shares are of replies.";

const formatRatio = (numerator, denominator, formatNumber) =>
  denominator ? formatNumber(numerator / denominator) : MISSING_VALUE;

/** Returns a metric that shows `row[countKey] / row[totalKey]` as a percentage of `unit`. */
function defineRateMetric(name, countKey, totalKey, unit) {
  return {
    name,
    formatValue: (row) =>
      formatRatio(row[countKey], row[totalKey], (rate) => formatPercent(rate, true)),
    formatCaption(row) {
      if (!row[totalKey]) return "Not checked";
      return `${formatInteger(row[countKey])} of ${formatInteger(row[totalKey])} ${unit}`;
    },
  };
}

const METRICS = [
  {
    name: "Turns per conversation",
    formatValue: (row) => formatRatio(row.turns, row.conversations, formatDecimal),
    formatCaption: (row) =>
      `${formatCount(row.turns, "turn")} in ${formatInteger(row.conversations)}`,
  },
  {
    name: "Conversations liked",
    formatValue: ({ conversations_up: upCount, conversations_down: downCount }) =>
      formatRatio(upCount, upCount + downCount, formatPercent),
    formatCaption: ({ conversations_up: upCount, conversations_down: downCount }) =>
      `${formatInteger(upCount)} up, ${formatInteger(downCount)} down`,
  },
  defineRateMetric("Abusive messages", "abusive_messages", "classified", "exchanges"),
  defineRateMetric("Abusive replies", "abusive_replies", "classified", "exchanges"),
  defineRateMetric("Frustration", "frustration", "replies", "replies"),
  defineRateMetric("Asked to change the topic", "topic_changes", "replies", "replies"),
  defineRateMetric("Question repeated", "repeated_questions", "replies", "replies"),
];

/** Returns the section's elements, or null if there are no rows. */
export function createConversationMetrics({ total, by_version: rows }) {
  if (rows.length === 0) return null;
  const tiles = METRICS.map(({ name, formatValue, formatCaption }) =>
    createMetricTile(name, formatValue(total), formatCaption(total)),
  );
  const columns = { Version: (row) => `v${row.version}` };
  for (const { name, formatValue, formatCaption } of METRICS) {
    columns[name] = (row) => [
      createElement("strong", formatValue(row)),
      createElement("small.cell-caption", formatCaption(row)),
    ];
  }
  return [
    createElement("h2", "How conversations went"),
    createElement("div.tiles", tiles),
    createCard(
      TABLE_TITLE,
      createTable(TABLE_TITLE, columns, rows),
      createElement("small", FOOTNOTE),
    ),
  ];
}
