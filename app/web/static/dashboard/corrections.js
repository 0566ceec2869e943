// The review queue of corrections.

import { createActionButton, showToast } from "./actions.js";
import { postJson } from "./admin-api.js";
import {
  createBadge,
  createElement,
  createField,
  createSelect,
  createTextList,
  createViewHeader,
  createViewLink,
} from "./components.js";
import { FilterForm } from "./filter-form.js";
import { formatDateTime } from "./format.js";
import { PaginatedList } from "./paginated-list.js";
import { refreshStatus, subscribeToStatus } from "./status.js";
import { createTranscript } from "./transcript.js";

const REVIEW_OPTIONS = [
  ["pending", "Waiting for review"],
  ["needs_question", "Waiting for a question"],
  ["approved", "Approved"],
  ["refused", "Refused"],
];
const DESCRIPTION = "The bot gives an approved correction word for word, so read all of it.";
const QUESTION_HINT =
  "This corrects a follow-up, or a reply under a caller's own system prompt. " +
  "It needs a question that stands alone.";

export function createCorrectionsView(params) {
  const filterForm = new FilterForm(
    params,
    createField("Show", createSelect("review", REVIEW_OPTIONS)),
  );
  // By correction id, since a poll that finds a new correction renders every card again.
  const questionDrafts = new Map();
  const list = new PaginatedList("corrections", {
    filterForm,
    renderRows(corrections) {
      const cards = corrections.map((correction) =>
        createCorrectionCard(correction, questionDrafts, submitReview),
      );
      return createElement("ul.stack", cards);
    },
    getEmptyText: ({ review }) =>
      `No correction is ${new Map(REVIEW_OPTIONS).get(review)?.toLowerCase()}.`,
  });
  subscribeToStatus(list.element, () => list.pollForChanges());

  async function submitReview(id, action, body) {
    // Also after a failure: a 404 means that the author has edited or deleted the correction.
    const refreshView = () => Promise.all([list.refresh(), refreshStatus()]);
    const result = await postJson(`corrections/${id}/${action}`, body).finally(refreshView);
    showToast(formatReviewResult(result));
  }

  return [createViewHeader("Corrections", DESCRIPTION, filterForm.element), list.element];
}

function createCorrectionCard(correction, questionDrafts, submitReview) {
  const { id, user, review } = correction;
  const header = createElement(
    "div.row",
    createViewLink("ratings", { user }, user),
    !correction.trainable && createBadge("kept out of learning"),
    correction.answer_id && createBadge("in use", "success"),
    correction.needs_question && createBadge("needs a question", "danger"),
    createElement("small.end", formatDateTime(correction.created_at)),
  );
  const earlierTurns =
    correction.earlier_messages.length > 0 &&
    createElement(
      "dl.text-list",
      createElement("dt", "Earlier"),
      createElement("dd", createTranscript(correction.earlier_messages)),
    );
  const { message, reply, comment } = correction;
  const exchange = [
    earlierTurns,
    createTextList({ Message: message, Reply: reply, Comment: comment }),
  ];
  // Never truncated, since all of it would be served.
  const correctionText = createElement(
    "dl.text-list",
    createElement("dt", "Correction"),
    createElement("dd.correction-text", { dir: "auto" }, correction.correction),
  );
  const questionInput = createQuestionInput(correction, questionDrafts);
  const questionField = correction.trainable && [
    createField("Question that it answers", questionInput),
    correction.needs_question && createElement("p.muted", QUESTION_HINT),
  ];
  function approveCorrection() {
    if (correction.trainable && !questionInput.reportValidity()) return;
    const question = questionInput.value.trim();
    const isEdited = questionDrafts.has(id) && question !== correction.question;
    return submitReview(id, "approve", isEdited ? { question } : undefined);
  }
  const approveLabel = review === "approved" ? "Save question" : "Approve";
  const buttons = createElement(
    "div.row",
    (review !== "approved" || correction.trainable) &&
      createActionButton(approveLabel, approveCorrection, { class: "primary" }),
    review !== "refused" && createActionButton("Refuse", () => submitReview(id, "refuse")),
  );
  return createElement("li.card", header, exchange, correctionText, questionField, buttons);
}

function createQuestionInput({ id, question }, questionDrafts) {
  return createElement("input.correction-question", {
    type: "text",
    dir: "auto",
    required: true,
    pattern: ".*\\S.*",
    value: questionDrafts.get(id) ?? question ?? "",
    oninput: ({ target }) => questionDrafts.set(id, target.value),
  });
}

function formatReviewResult({ review, trainable, round }) {
  if (!trainable) {
    const decision = review === "approved" ? "Approved, but it won't be used" : "Refused";
    return `${decision}: this exchange is kept out of learning.`;
  }
  if (review === "approved") return "Approved. The bot gives this answer from now on.";
  const retraining = round ? ` Round ${round.id} will retrain without it.` : "";
  return `Refused. Its thumb still counts.${retraining}`;
}
