// The report's content: summary, totals, charts and tables.

import {
  createCard,
  createElement,
  createEmptyGuide,
  createMetricTile,
  createTable,
  createViewLink,
} from "./components.js";
import { createConversationMetrics } from "./conversation-metrics.js";
import { createEstimateChart } from "./estimate-chart.js";
import {
  formatBucketStart,
  formatCount,
  formatDecimal,
  formatDuration,
  formatEstimate,
  formatInteger,
  formatInterval,
  formatPercent,
  formatPercentagePoints,
  MISSING_VALUE,
} from "./format.js";
import { createOutcomeCards, createOutcomeTable } from "./outcomes.js";
import { explainTerms } from "./terms.js";

const METRICS = [
  {
    name: "Approval",
    key: "approval",
    formatNumber: formatPercent,
    formatTick: formatPercent,
    maxValue: 1,
  },
  {
    name: "Thumbs down per 100 conversations",
    key: "down_per_100",
    formatNumber: formatDecimal,
    formatTick: formatInteger,
  },
];

const COMPARISON_NAMES = {
  control: "Against the control group",
  earliest: "Against the earliest",
  previous: "Against its forerunners",
};

const DEFINITIONS = [
  "A question is declined if it got the fallback reply, and answered otherwise, rightly or not. Either can be thumbed down. Small talk and replies by rules are not counted.",
  "Approval is the share of thumbs up among thumbs up and down. Four and five stars are up, one and two are down, and three is neutral.",
  "A rating counts as it stands now, once, for the version and the time of its reply. A conversation counts for the version and the time of its first reply.",
  "Left out: imported ratings, blocked raters, exchanges kept out of learning, and other base models.",
  "Intervals allow for one rater's ratings being alike. They can't speak for users who never rate, and thumbs down per 100 conversations also falls when fewer people rate.",
];

const METRIC_COLUMNS = {
  "Approval (95% interval)": (row) => [
    renderEstimate(row.approval, formatPercent),
    row.approval && !row.enough && createElement("small", " too few to tell"),
  ],
  Up: (row) => formatInteger(row.up),
  Down: (row) => formatInteger(row.down),
  Neutral: (row) => formatInteger(row.neutral),
  Raters: (row) => formatInteger(row.raters),
  Conversations: (row) => formatInteger(row.conversations),
  "Down per 100 (95% interval)": (row) => renderEstimate(row.down_per_100, formatDecimal),
};

export function createReportBody(report, outcomes, caption) {
  const outcomeCards = createOutcomeCards(outcomes);
  const summary = createSummary(report, caption);
  const conversationMetrics = createConversationMetrics(report.conduct);
  if (report.by_version.length === 0) {
    const emptyGuide = createEmptyGuide(
      "report",
      "No conversations in this period",
      "Figures appear here once people chat and rate.",
      createViewLink("start", {}, "Get started"),
    );
    const details = conversationMetrics ?? (!outcomeCards && emptyGuide);
    return createElement("div.report", outcomeCards, summary, details);
  }
  const availableMetrics = METRICS.filter(({ key }) => report.total[key]);
  const timeCharts = availableMetrics.map((metric) => createTimeChart(report, metric));
  const versionCharts = availableMetrics.map((metric) => createVersionChart(report, metric));
  return createElement(
    "div.report",
    outcomeCards,
    summary,
    createElement("div.tiles", createTotalTiles(report.total)),
    createElement("div.charts", timeCharts, versionCharts),
    createComparisonTable(report),
    createVersionTable(report),
    createTimeTable(report),
    createOutcomeTable(outcomes),
    conversationMetrics,
    createCard("How to read this", createElement("ul.muted", DEFINITIONS.map(createListItem))),
  );
}

const createListItem = (content) => createElement("li", content);

function createSummary({ answer, floods: cappedRaters }, caption) {
  const warnings = [...answer.cautions.map(explainTerms), ...cappedRaters.map(renderCappedRater)];
  return createElement(
    `section.card.answer.${answer.finding}`,
    createElement("p.sentence", explainTerms(answer.sentence)),
    warnings.length > 0 && createElement("ul", warnings.map(createListItem)),
    createElement("small", caption),
  );
}

function renderCappedRater({ user, ratings: ratingCount, counted_as: totalWeight }) {
  const cappedCount = formatInteger(Math.round(totalWeight));
  return [
    createViewLink("ratings", { user }, user),
    ` gave ${formatCount(ratingCount, "rating")}, far more than others, and they count as ${cappedCount}.`,
    user === "operator" && " That is every caller who names nobody: send `user` with each request.",
  ];
}

function createTotalTiles(total) {
  const { up, down, neutral, raters, conversations } = total;
  const scoreCounts = [`${formatInteger(up)} up`, `${formatInteger(down)} down`];
  if (neutral) scoreCounts.push(`${formatInteger(neutral)} neutral`);
  const ratingsCaption = `${scoreCounts.join(", ")}, from ${formatCount(raters, "rater")}`;
  return [
    METRICS.map((metric) => createEstimateTile(metric, total[metric.key])),
    createMetricTile("Ratings", formatInteger(up + down + neutral), ratingsCaption),
    createMetricTile("Conversations", formatInteger(conversations), "rated or not"),
  ];
}

function createEstimateTile({ name, formatNumber }, estimate) {
  if (!estimate) return createMetricTile(name, MISSING_VALUE, "Nothing to count");
  const caption = `95% interval ${formatInterval(estimate, formatNumber)}`;
  return createMetricTile(name, formatEstimate(estimate, formatNumber), caption);
}

const formatArmName = ({ version, control }) =>
  control ? `Control group (v${version})` : `v${version}`;

const hasEstimates = (points) => points.some(({ served, control }) => served || control);

function createTimeChart(report, metric) {
  const points = report.over_time.map(({ start, served, control }) => ({
    x: Date.parse(start) / 1000,
    label: formatBucketStart(start, report.step_seconds),
    served: served[metric.key],
    control: control[metric.key],
  }));
  if (!hasEstimates(points)) return null;
  return createEstimateChart(`${metric.name} over time`, points, { metric, isTimeSeries: true });
}

function createVersionChart(report, metric) {
  const controlFirstThenByVersion = (first, second) =>
    second.control - first.control || first.version - second.version;
  const points = report.by_version.toSorted(controlFirstThenByVersion).map((arm, index) => ({
    x: index,
    label: formatArmName(arm),
    tickLabel: arm.control ? "Control" : formatArmName(arm),
    [arm.control ? "control" : "served"]: arm[metric.key],
  }));
  if (!hasEstimates(points)) return null;
  return createEstimateChart(`${metric.name} by version`, points, { metric, isTimeSeries: false });
}

function renderEstimate(estimate, formatNumber) {
  if (!estimate) return MISSING_VALUE;
  const value = createElement("strong", formatEstimate(estimate, formatNumber));
  const interval = createElement("span.muted", `(${formatInterval(estimate, formatNumber)})`);
  return [value, " ", interval];
}

function createComparisonTable({ contrasts: comparisons }) {
  const rows = Object.entries(COMPARISON_NAMES)
    .filter(([key]) => comparisons[key])
    .map(([key, name]) => ({ name, ...comparisons[key] }));
  if (rows.length === 0) return null;
  const columns = {
    Comparison: (row) => row.name,
    "Trained versions": (row) => renderComparedGroup(row.new),
    "Compared with": (row) => renderComparedGroup(row.old),
    "Change in points (95% interval)": ({ gain }) =>
      gain ? renderEstimate(gain, formatPercentagePoints) : "Too few ratings to tell",
  };
  return createCard("Comparisons of approval", createTable("Comparisons", columns, rows));
}

function renderComparedGroup({ name, approval, up, down, raters }) {
  const counts = `${formatInteger(up)} up, ${formatInteger(down)} down, ${formatCount(raters, "rater")}`;
  return [
    renderEstimate(approval, formatPercent),
    createElement("small.cell-caption", `${name}: ${counts}`),
  ];
}

function createVersionTable({
  by_version: arms,
  versions_left_out: omittedCount,
  live_version: liveVersion,
}) {
  const renderVersion = (arm) => {
    const isLive = arm.version === liveVersion && !arm.control;
    return formatArmName(arm) + (isLive ? " (live)" : "");
  };
  const table = createTable("By version", { Version: renderVersion, ...METRIC_COLUMNS }, arms);
  const footnote = `${formatCount(omittedCount, "older version")} not listed. Choose an earlier period to see them.`;
  return createCard("By version", table, omittedCount > 0 && createElement("small", footnote));
}

function createTimeTable({ over_time: buckets, step_seconds: bucketSeconds }) {
  const rows = buckets
    .flatMap(({ start, served, control }) => {
      const label = formatBucketStart(start, bucketSeconds);
      return [
        { ...served, label },
        { ...control, label: `${label}, control group` },
      ];
    })
    .filter((row) => row.conversations || row.raters);
  return createElement(
    "details.card",
    createElement("summary", `Over time, in steps of ${formatDuration(bucketSeconds)}`),
    createTable("Over time", { From: (row) => row.label, ...METRIC_COLUMNS }, rows),
  );
}
