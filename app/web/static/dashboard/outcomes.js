// The report's lead: the shares of questions that were answered, declined and thumbed down.

import { createElement, createTable } from "./components.js";
import { formatBucketStart, formatCount, formatInteger, formatPercent } from "./format.js";
import {
  createPlot,
  DANGER_COLOR,
  PRIMARY_COLOR,
  SECONDARY_COLOR,
  X_AXIS,
  Y_AXIS,
} from "./plot.js";

const OUTCOMES = [
  { name: "Answered", key: "answered_count", color: PRIMARY_COLOR },
  { name: "Declined", key: "declined_count", color: SECONDARY_COLOR },
  { name: "Thumbed down", key: "thumbs_down_count", color: DANGER_COLOR },
];
const PLOT_HEIGHT = 150; // must match `.outcome .plot` in report.css
const MIN_Y_MAX = 0.05;
const MAX_MARKERS = 16;

const computeShare = (counts, key) =>
  counts.question_count ? counts[key] / counts.question_count : null;

const formatShare = (share) => formatPercent(share, share > 0 && share < 0.1);

/** Returns null if the period has no questions. */
export function createOutcomeCards(outcomes) {
  if (outcomes.total.question_count === 0) return null;
  return createElement(
    "div.outcomes",
    OUTCOMES.map((outcome) => createCard(outcome, outcomes)),
  );
}

export function createOutcomeTable({ over_time: buckets, step_seconds: bucketSeconds }) {
  if (buckets.length === 0) return null;
  const columns = {
    From: ({ start }) => formatBucketStart(start, bucketSeconds),
    Questions: (bucket) => formatInteger(bucket.question_count),
  };
  for (const { name, key } of OUTCOMES) columns[name] = (bucket) => formatInteger(bucket[key]);
  const rows = buckets.filter((bucket) => bucket.question_count > 0);
  return createElement(
    "details.card",
    createElement("summary", "Questions and their outcomes"),
    createTable("Outcomes", columns, rows),
  );
}

function createCard(
  { name, key, color },
  { total, over_time: buckets, step_seconds: bucketSeconds },
) {
  const formatCounts = (counts) =>
    `${formatInteger(counts[key])} of ${formatCount(counts.question_count, "question")}`;
  const caption = createElement("small", formatCounts(total));
  function renderCaption({ cursor }) {
    const bucket = buckets[cursor.idx];
    caption.textContent = bucket
      ? `${formatBucketStart(bucket.start, bucketSeconds)}: ${formatCounts(bucket)}`
      : formatCounts(total);
  }

  const times = buckets.map(({ start }) => Date.parse(start) / 1000);
  const shares = buckets.map((bucket) => computeShare(bucket, key));
  const yMax = Math.min(1, Math.max(MIN_Y_MAX, 1.2 * Math.max(...shares)));
  const markers = { show: buckets.length <= MAX_MARKERS, size: 6, fill: color };
  const options = {
    height: PLOT_HEIGHT,
    scales: {
      x: { range: [times[0] - bucketSeconds / 2, times.at(-1) + bucketSeconds / 2] },
      y: { range: [0, yMax] },
    },
    axes: [
      { ...X_AXIS, size: 42, space: 70 },
      {
        ...Y_AXIS,
        size: 46,
        space: 24,
        incrs: [0.02, 0.05, 0.1, 0.2, 0.25, 0.5],
        values: formatTicks,
      },
    ],
    series: [{}, { stroke: color, fill: `${color}22`, width: 2, spanGaps: true, points: markers }],
    hooks: { setCursor: [renderCaption] },
  };
  return createElement(
    "figure.card.outcome",
    createElement("figcaption", name),
    createElement("strong", formatShare(computeShare(total, key))),
    caption,
    createPlot(`${name} over time. A table below holds the figures.`, options, [times, shares]),
  );
}

const formatTicks = (_, ticks) => ticks.map((tick) => formatPercent(tick));
