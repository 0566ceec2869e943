// The rows of documents, answers and passages, each with its usage and its buttons.

import { confirmAction } from "../dialog.js";
import { createActionButton, showToast } from "./actions.js";
import { deleteResource } from "./admin-api.js";
import { createBadge, createElement, createViewLink } from "./components.js";
import { formatCount, formatDate, formatInteger, formatItemCount } from "./format.js";
import { createIcon } from "./icons.js";
import { editAnswer, editPassage } from "./knowledge-editors.js";

// An item needs review from this many thumbs down, if they outnumber its thumbs up.
const MIN_REVIEW_DOWN_COUNT = 3;

export function createDocumentRow(document, onChange) {
  const { id, name, kind, usage } = document;
  const facts = `${formatItemCount(document)} · updated ${formatDate(document.updated_at)}`;
  const deletion = {
    path: `documents/${id}`,
    name,
    consequence: `The bot stops using its ${formatItemCount(document)} at once.`,
  };
  return createElement(
    "li.item",
    createElement("span.item-icon", createIcon(kind)),
    createElement(
      "div.list-main",
      createElement("h2", createViewLink("knowledge", { document_id: id, kind }, name)),
      createElement("div.row", createElement("small", facts), createReviewBadge(usage)),
    ),
    createUsage(usage),
    createElement("div.buttons", createDeleteButton(deletion, onChange)),
  );
}

export function createAnswerRow(answer, onChange) {
  const { id, questions, usage } = answer;
  const name = questions[0] ?? "Answer";
  const origin = answer.document ?? (answer.correction_id && "a correction");
  const facts = [
    formatCount(questions.length, "question"),
    origin && `from ${origin}`,
    `updated ${formatDate(answer.updated_at)}`,
  ];
  const deletion = {
    path: `answers/${id}`,
    name,
    consequence: "The bot stops giving this answer at once.",
  };
  return createElement(
    "li.item",
    createItemText(name, answer.answer, facts, usage),
    createUsage(usage, id),
    createElement(
      "div.buttons",
      createEditButton(name, () => editAnswer(answer), onChange),
      createDeleteButton(deletion, onChange),
    ),
  );
}

export function createPassageRow(passage, onChange) {
  const { id, text, page, usage } = passage;
  const name = passage.title || "Passage";
  const deletion = {
    path: `passages/${id}`,
    name,
    consequence: "The bot stops using this passage, until the file is added again.",
  };
  return createElement(
    "li.item",
    createItemText(name, text, [page !== null && `page ${page}`], usage),
    createUsage(usage, id),
    createElement(
      "div.buttons",
      createEditButton(name, () => editPassage(passage), onChange),
      createDeleteButton(deletion, onChange),
    ),
  );
}

const createItemText = (name, text, facts, usage) =>
  createElement(
    "div.list-main",
    createElement("h2", { dir: "auto" }, name),
    createElement("p.clamped", { dir: "auto" }, text),
    createElement(
      "div.row",
      createElement("small", facts.filter(Boolean).join(" · ")),
      createReviewBadge(usage),
    ),
  );

const createReviewBadge = ({ up_count: upCount, down_count: downCount }) =>
  downCount >= MIN_REVIEW_DOWN_COUNT &&
  downCount > upCount &&
  createBadge("Mostly thumbed down", "danger");

/** With `itemId`, the count links to the conversations that used the item. */
function createUsage(usage, itemId) {
  const { use_count: useCount, up_count: upCount, down_count: downCount } = usage;
  if (useCount === 0) {
    return createElement("div.usage", createElement("small", "No uses in 30 days"));
  }
  const uses = formatCount(useCount, "use");
  const createThumbCount = (count, icon, label) =>
    createElement(
      `span.${label}`,
      { "data-zero": count === 0 },
      createIcon(icon),
      formatInteger(count),
      createElement("span.visually-hidden", ` ${label}`),
    );
  return createElement(
    "div.usage",
    createElement(
      "span",
      itemId ? createViewLink("conversations", { item_id: itemId }, uses) : uses,
      createElement("small", " in 30 days"),
    ),
    createElement(
      "span.thumb-counts",
      createThumbCount(upCount, "thumbUp", "up"),
      createThumbCount(downCount, "thumbDown", "down"),
    ),
  );
}

const createEditButton = (name, edit, onChange) =>
  createActionButton("Edit", async () => (await edit()) && onChange(), {
    "aria-label": `Edit: ${name}`,
  });

function createDeleteButton({ path, name, consequence }, onChange) {
  async function deleteItem() {
    const isConfirmed = await confirmAction({
      title: `Delete “${name}”?`,
      body: [consequence],
      confirmLabel: "Delete",
      isDestructive: true,
    });
    if (!isConfirmed) return;
    await deleteResource(path).finally(onChange);
    showToast("Deleted.");
  }
  const attributes = { class: "text-button", "aria-label": `Delete: ${name}` };
  return createActionButton("Delete", deleteItem, attributes);
}
