// Formatting of numbers, estimates and times.

const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
});
const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const DAY_SECONDS = 86_400;
const NARROW_INTERVAL_WIDTH = 0.02;
const DURATION_UNITS = [
  { name: "day", seconds: DAY_SECONDS },
  { name: "hour", seconds: 3600 },
  { name: "minute", seconds: 60 },
  { name: "second", seconds: 1 },
];

export const MISSING_VALUE = "–";

export const formatInteger = (number) => number.toLocaleString("en");

export const formatDecimal = (number) => number.toFixed(1);

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatInteger(count)} ${count === 1 ? singular : plural}`;

export const formatPercent = (fraction, withDecimal = false) =>
  `${(100 * fraction).toFixed(withDecimal ? 1 : 0)}%`;

export const formatPercentagePoints = (fraction) =>
  Math.round(100 * fraction).toLocaleString("en", { signDisplay: "exceptZero" });

const isNarrowInterval = ({ low, high }) => high - low < NARROW_INTERVAL_WIDTH;

/** `formatNumber(number, withDecimal)` is asked for a decimal if the interval is narrow. */
export const formatEstimate = (estimate, formatNumber) =>
  formatNumber(estimate.value, isNarrowInterval(estimate));

export function formatInterval(estimate, formatNumber) {
  const withDecimal = isNarrowInterval(estimate);
  return `${formatNumber(estimate.low, withDecimal)} to ${formatNumber(estimate.high, withDecimal)}`;
}

export const formatDateTime = (timestamp) => DATE_TIME_FORMAT.format(new Date(timestamp));

export const formatDate = (timestamp) => DATE_FORMAT.format(new Date(timestamp));

export function formatBucketStart(start, bucketSeconds) {
  if (bucketSeconds < DAY_SECONDS) return formatDateTime(start);
  // Buckets keep today's UTC offset across a DST change, so only their noon has a reliable date.
  const noon = Date.parse(start) + (DAY_SECONDS / 2) * 1000;
  return formatDate(noon);
}

export const formatItemCount = ({ kind, item_count: count }) =>
  formatCount(count, kind === "sheet" ? "answer" : "passage");

export function formatDuration(totalSeconds) {
  const unit =
    DURATION_UNITS.find(({ seconds }) => totalSeconds >= seconds) ?? DURATION_UNITS.at(-1);
  return formatCount(Math.round(totalSeconds / unit.seconds), unit.name);
}
