// What the importer read from a file: counts, rows that it left out, and the first records.

import { createBadge, createElement, createScoreBadge, createTextList } from "./components.js";
import { formatCount, formatDateTime, formatInteger } from "./format.js";

const NAMES_BY_RECORD_TYPE = {
  conversation: ["conversation"],
  reply: ["reply", "replies"],
  rating: ["rating"],
  demonstration: ["demonstration"],
  rater: ["rater"],
  document: ["document"],
  approved_answer: ["approved answer"],
};
const RECORD_LABELS = {
  reply: "Reply",
  demonstration: "Demonstration: trained on as a good reply",
  document: "Document",
  approved_answer: "Approved answer",
};
const ROLE_LABELS = { system: "System", user: "User", assistant: "Assistant", tool: "Tool" };
const LIST_FORMAT = new Intl.ListFormat("en");

/** Returns a text such as "3 replies and 2 ratings", or "" if all `counts` are 0. */
export const formatRecordCounts = (counts) =>
  LIST_FORMAT.format(
    Object.entries(NAMES_BY_RECORD_TYPE)
      .filter(([type]) => counts[type])
      .map(([type, names]) => formatCount(counts[type], ...names)),
  );

export function createReportNotes(report) {
  const scales = report.scales.map(
    ({ column, worst, best }) =>
      `Ratings in “${column}” are read as ${worst} (worst) to ${best} (best).`,
  );
  const formats = Object.keys(report.formats).map((product) => `Read as an export of ${product}.`);
  const warnings = [
    ...report.skipped_sheets.map(
      (name) => `Sheet “${name}” is left out: no header there names a prompt and a response.`,
    ),
    ...Object.entries(report.unusable_counts).map(
      ([reason, count]) => `Rows left out because they ${reason}: ${formatInteger(count)}`,
    ),
  ];
  if (report.bad_row_count > 0) {
    warnings.push(`Invalid rows left out: ${formatInteger(report.bad_row_count)}`);
    warnings.push(...report.bad_row_errors);
  }
  const warningItems = warnings.map((text) => createElement("li", text));
  return [
    [...formats, ...scales].map((text) => createElement("p.hint", text)),
    warnings.length > 0 &&
      createElement("div.callout.warning", createElement("ul.stack", warningItems)),
  ];
}

export const createRecordList = (records) =>
  createElement("ul.import-records", { "aria-label": "First records" }, records.map(createRecord));

function createRecord({ type, title, messages, ratings }) {
  const turns = messages.map(({ role, content, is_masked: isMasked }) =>
    createTextList({ [ROLE_LABELS[role] + (isMasked ? " (not trained on)" : "")]: content }),
  );
  return createElement(
    "li.stack",
    ratings.length > 0
      ? ratings.map(createRatingHeader)
      : createElement("div.row", createBadge(RECORD_LABELS[type], "info")),
    title && createElement("p", { dir: "auto" }, title),
    turns,
    ratings
      .filter(({ comment, correction }) => comment || correction)
      .map(({ comment, correction }) =>
        createTextList({ Comment: comment, Correction: correction }),
      ),
  );
}

const createRatingHeader = ({ score, user, created_at: createdAt }) =>
  createElement(
    "div.row",
    score === null ? createBadge("Withdrawn") : createScoreBadge(score),
    createElement("small", { dir: "auto" }, user),
    createdAt && createElement("small.end", formatDateTime(createdAt)),
  );
