// A round's metrics for each optimizer step, as line charts.

import { createElement, createEmptyState } from "./components.js";
import { formatCount } from "./format.js";
import { createPlot, PRIMARY_COLOR, X_AXIS, Y_AXIS } from "./plot.js";
import { explainTerms } from "./terms.js";

const METRIC_TITLES = {
  kl: "KL divergence",
  entropy: "Entropy",
  clip_fraction: "Clip fraction",
  mean_reward: "Mean reward",
};
const MAX_MARKERS = 60;
const STEP_TICK_INCREMENTS = [1, 10, 100, 1000, 10_000].flatMap((scale) => [
  scale,
  2 * scale,
  5 * scale,
]);

const formatValue = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });

/** Each of `steps` has `step` and the keys of `METRIC_TITLES`. Any value may be null. */
export function createTrainingCurves(steps) {
  if (steps.length === 0) return createEmptyState("This round recorded no training steps.");
  const charts = Object.entries(METRIC_TITLES).map(([key, title]) => {
    const points = steps
      .map((metrics) => ({ step: metrics.step, value: metrics[key] }))
      .filter(({ step, value }) => Number.isFinite(step) && Number.isFinite(value));
    const content =
      points.length > 0
        ? createCurve(title, points)
        : createEmptyState("Not recorded in this round.");
    const caption = createElement("figcaption", explainTerms(title));
    return createElement("figure.card.chart", caption, content);
  });
  return createElement("div.charts", charts);
}

function createCurve(title, points) {
  const firstPoint = points[0];
  const lastPoint = points.at(-1);
  const summary = `From ${formatValue(firstPoint.value)} to ${formatValue(lastPoint.value)} in ${formatCount(points.length, "step")}`;
  const legend = createElement("p.legend", summary);
  function renderLegend({ cursor }) {
    const point = points[cursor.idx];
    legend.textContent = point ? `Step ${point.step}: ${formatValue(point.value)}` : summary;
  }

  const markers = { show: points.length <= MAX_MARKERS, size: 5, fill: PRIMARY_COLOR };
  // uPlot's default range for a series of zeros is 0 to 100.
  const isAllZero = points.every(({ value }) => value === 0);
  const options = {
    scales: {
      x: { time: false, range: [firstPoint.step - 0.5, lastPoint.step + 0.5] },
      y: isAllZero ? { range: [0, 1] } : {},
    },
    axes: [
      { ...X_AXIS, incrs: STEP_TICK_INCREMENTS },
      { ...Y_AXIS, size: 60, values: (_, ticks) => ticks.map(formatValue) },
    ],
    series: [{}, { stroke: PRIMARY_COLOR, width: 2, points: markers }],
    hooks: { setCursor: [renderLegend] },
  };
  const data = [points.map(({ step }) => step), points.map(({ value }) => value)];
  return [legend, createPlot(`${title} by step. ${summary}.`, options, data)];
}
