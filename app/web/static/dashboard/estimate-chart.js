// Charts of estimates with their 95% intervals. The report's tables hold the same values.

import { createElement, setChildren } from "./components.js";
import { formatEstimate, formatInterval } from "./format.js";
import { createPlot, PRIMARY_COLOR, SECONDARY_COLOR, X_AXIS, Y_AXIS } from "./plot.js";

const ARMS = [
  { key: "served", name: "Ordinary users", color: PRIMARY_COLOR, dash: [] },
  { key: "control", name: "Control group", color: SECONDARY_COLOR, dash: [6, 4] },
];
// Each arm has one uPlot series for each of these, after series 0, which is x.
const ESTIMATE_FIELDS = ["value", "low", "high"];
const BOUND_SERIES = { width: 0, points: { show: false }, spanGaps: true };
const MAX_LARGE_MARKERS = 30;

/**
 * Each of `points` has `x`, a `label`, and the estimates `served` and `control`, either of which
 * may be missing. A time series is drawn as lines with bands, anything else as markers with error
 * bars.
 */
export function createEstimateChart(title, points, { metric, isTimeSeries }) {
  const arms = ARMS.map((arm) => ({
    ...arm,
    estimates: points.map((point) => point[arm.key]),
  })).filter(({ estimates }) => estimates.some(Boolean));
  const legend = createElement("p.legend");
  const renderLegend = (point) =>
    setChildren(
      legend,
      point ? createPointLegend(point, arms, metric) : createIdleLegend(arms, isTimeSeries),
    );

  const formatTicks = (_, ticks) => ticks.map((tick) => metric.formatTick(tick));
  const options = {
    scales: {
      x: createXScale(points, isTimeSeries),
      y: { range: [0, metric.maxValue ?? computeYMax(arms)] },
    },
    axes: [createXAxis(points, isTimeSeries), { ...Y_AXIS, size: 46, values: formatTicks }],
    series: [{}, ...arms.flatMap((arm) => createArmSeries(arm, isTimeSeries))],
    bands: isTimeSeries ? arms.map(createIntervalBand) : [],
    hooks: {
      setCursor: [({ cursor }) => renderLegend(points[cursor.idx])],
      drawAxes: isTimeSeries ? [] : [(plot) => drawErrorBars(plot, points, arms)],
    },
  };
  const data = [points.map(({ x }) => x), ...arms.flatMap(getArmColumns)];
  const plot = createPlot(`${title}. The tables below hold the figures.`, options, data);
  renderLegend(null);
  return createElement("figure.card.chart", createElement("figcaption", title), legend, plot);
}

const createLegendItem = (arm, text) => createElement(`span.legend-item.${arm.key}`, text);

function createIdleLegend(arms, isTimeSeries) {
  const armNames = arms.length > 1 && arms.map((arm) => createLegendItem(arm, arm.name));
  return [armNames, createElement("span", `${isTimeSeries ? "Bands" : "Bars"} are 95% intervals`)];
}

function createPointLegend(point, arms, { formatNumber }) {
  const values = arms
    .filter((arm) => point[arm.key])
    .map((arm) => {
      const estimate = point[arm.key];
      const text = `${formatEstimate(estimate, formatNumber)} (${formatInterval(estimate, formatNumber)})`;
      return createLegendItem(arm, text);
    });
  return [createElement("span", point.label), values];
}

const getArmColumns = ({ estimates }) =>
  ESTIMATE_FIELDS.map((field) => estimates.map((estimate) => estimate?.[field] ?? null));

/** Capped at twice the largest value, since one wide interval would otherwise flatten the chart. */
function computeYMax(arms) {
  const estimates = arms.flatMap((arm) => arm.estimates).filter(Boolean);
  const maxUpperBound = Math.max(...estimates.map(({ high }) => high));
  const maxValue = Math.max(...estimates.map(({ value }) => value));
  const cap = maxValue > 0 ? 2 * maxValue : Infinity;
  return 1.05 * Math.min(maxUpperBound, cap);
}

function createXScale(points, isTimeSeries) {
  const minX = points[0].x;
  const maxX = points.at(-1).x;
  const singlePointMargin = isTimeSeries ? 60 : 0.5;
  const margin = points.length > 1 ? (points[1].x - minX) / 2 : singlePointMargin;
  return { time: isTimeSeries, range: [minX - margin, maxX + margin] };
}

function createXAxis(points, isTimeSeries) {
  if (isTimeSeries) return { ...X_AXIS, size: 42, space: 70 };
  const formatTicks = (_, ticks) => ticks.map((index) => points[index]?.tickLabel ?? "");
  return { ...X_AXIS, space: 30, incrs: [1, 2, 5, 10, 20, 50], values: formatTicks };
}

function createArmSeries({ color, dash, estimates }, isTimeSeries) {
  const markerSize = estimates.length > MAX_LARGE_MARKERS ? 4 : 7;
  const markers = { show: true, size: markerSize, fill: color };
  const valueSeries = { stroke: color, width: 2, spanGaps: true, dash, points: markers };
  if (!isTimeSeries) valueSeries.paths = () => null;
  return [valueSeries, BOUND_SERIES, BOUND_SERIES];
}

function createIntervalBand({ color }, armIndex) {
  const getSeriesIndex = (field) =>
    1 + armIndex * ESTIMATE_FIELDS.length + ESTIMATE_FIELDS.indexOf(field);
  return { series: [getSeriesIndex("high"), getSeriesIndex("low")], fill: `${color}2b` };
}

function drawErrorBars(plot, points, arms) {
  const { ctx: context, bbox } = plot;
  context.save();
  context.lineWidth = 2 * devicePixelRatio;
  for (const { estimates, color } of arms) {
    context.strokeStyle = `${color}a0`;
    context.beginPath();
    for (const [index, estimate] of estimates.entries()) {
      if (!estimate) continue;
      const x = plot.valToPos(points[index].x, "x", true);
      const bottom = plot.valToPos(estimate.low, "y", true);
      const top = Math.max(plot.valToPos(estimate.high, "y", true), bbox.top);
      context.moveTo(x, bottom);
      context.lineTo(x, top);
    }
    context.stroke();
  }
  context.restore();
}
