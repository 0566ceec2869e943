// The searchable list of current ratings, each with its message, reply and comment.

import { getJson } from "./admin-api.js";
import {
  createBadge,
  createElement,
  createField,
  createScoreBadge,
  createSearchField,
  createSelect,
  createTextList,
  createViewHeader,
  createViewLink,
} from "./components.js";
import { FilterForm } from "./filter-form.js";
import { createFixButton } from "./fix-dialog.js";
import { formatDateTime } from "./format.js";
import { createIndexingNote } from "./indexing-note.js";
import { PaginatedList } from "./paginated-list.js";

const THUMB_OPTIONS = [
  ["", "Any"],
  ["up", "Up"],
  ["down", "Down"],
  ["neutral", "Neutral"],
];
const TEXT_OPTIONS = [
  ["", "Anything"],
  ["comment", "A comment"],
  ["correction", "A correction"],
];
const SOURCE_OPTIONS = [
  ["", "Any"],
  ["served", "Served here"],
  ["imported", "Imported"],
  ["other_model", "Another model"],
];
const DESCRIPTION = "Newest first. A rating that was changed shows as it stands now.";

export function createRatingsView(params) {
  const filterForm = createFilterForm(params);
  const list = new PaginatedList("ratings", {
    filterForm,
    renderRows: (ratings) => createElement("ul.stack", ratings.map(createRatingCard)),
    getEmptyText(filterValues) {
      const isFiltered = Object.values(filterValues).some(Boolean);
      return isFiltered ? "No rating matches." : "Nobody has rated a reply yet.";
    },
    renderNote: createIndexingNote(() => list, "rating"),
  });
  return [createViewHeader("Ratings", DESCRIPTION), filterForm.element, list.element];
}

function createFilterForm(params) {
  const createInputField = (label, attributes) =>
    createField(label, createElement("input", attributes));
  return new FilterForm(
    params,
    createSearchField("Words in a message, reply or comment"),
    createField("Thumb", createSelect("thumb", THUMB_OPTIONS)),
    createField("With", createSelect("remark", TEXT_OPTIONS)),
    createField("Source", createSelect("source", SOURCE_OPTIONS)),
    createInputField("Version", { name: "version", type: "number", min: 0, placeholder: "Any" }),
    createInputField("Rater", { name: "user", maxlength: 256, placeholder: "Exact name" }),
  );
}

function createRatingCard(rating) {
  const header = createElement(
    "div.row",
    createScoreBadge(rating.score),
    createViewLink("ratings", { user: rating.user }, rating.user),
    getRatingTags(rating).map((tag) => createBadge(tag)),
    createElement("small.end", formatDateTime(rating.created_at)),
  );
  const texts = createTextList({
    Message: rating.message,
    Reply: rating.reply,
    Comment: rating.comment,
    [`Correction (${rating.review})`]: rating.correction,
  });
  const replyId = rating.reply_id;
  const footer = createElement(
    "div.row",
    rating.learn && createFixButton(() => loadFixOptions(rating)),
    createViewLink("conversations", { conversation: replyId }, "Open the conversation"),
  );
  return createElement("li.card", header, texts, footer);
}

/** A follow-up's message lacks its subject, which the transcript's question has. */
async function loadFixOptions({ reply_id: replyId, correction }) {
  const { turns } = await getJson(`conversations/${encodeURIComponent(replyId)}`);
  const { question } = turns.find((turn) => turn.reply_id === replyId);
  return { question, answer: correction ?? "", replyId };
}

function getRatingTags(rating) {
  const tags = [
    rating.source === "imported" ? "imported" : `v${rating.version}`,
    rating.source === "other_model" && "another base model",
    rating.control && "control group",
    rating.whole_conversation && "whole conversation",
    rating.superseded && "regenerated since",
    !rating.learn && "kept out of learning",
  ];
  return tags.filter(Boolean);
}
