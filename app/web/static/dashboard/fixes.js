// The published fixes, each of which can be undone.

import { confirmAction } from "../dialog.js";
import { createActionButton, showToast } from "./actions.js";
import { deleteResource } from "./admin-api.js";
import { createBadge, createElement, createEmptyGuide } from "./components.js";
import { formatCount, formatDateTime } from "./format.js";
import { PaginatedList } from "./paginated-list.js";

const KIND_LABELS = { answer: "New answer", link: "Link", out_of_scope: "Out of scope" };

export function createFixList() {
  async function undoFix({ id, kind }) {
    const consequence = kind === "answer" ? "Its answer is deleted, and the" : "The";
    const isConfirmed = await confirmAction({
      title: "Undo this fix?",
      body: [`${consequence} bot replies to these questions as it did before.`],
      confirmLabel: "Undo fix",
      isDestructive: true,
    });
    if (!isConfirmed) return;
    await deleteResource(`fixes/${id}`).finally(() => list.refresh());
    showToast("Undone.");
  }

  const list = new PaginatedList("fixes", {
    renderRows: (fixes) =>
      createElement(
        "ul.list",
        fixes.map((fix) => createFixRow(fix, undoFix)),
      ),
    renderEmpty: () =>
      createEmptyGuide(
        "corrections",
        "No fixes yet",
        "Fix a topic, a rating or a conversation. Each fix is listed here, and can be undone.",
      ),
  });
  return list;
}

function createFixRow(fix, undoFix) {
  const facts = [
    formatCount(fix.questions.length, "question"),
    `caught ${formatCount(fix.caught_count, "logged question")}`,
    formatDateTime(fix.created_at),
  ];
  return createElement(
    "li",
    createElement(
      "div.list-main",
      createElement("h2", { dir: "auto" }, fix.questions[0] ?? KIND_LABELS[fix.kind]),
      fix.answer && createElement("p.clamped", { dir: "auto" }, fix.answer),
      createElement(
        "div.row",
        createBadge(KIND_LABELS[fix.kind]),
        !fix.is_live && createBadge("Its target was deleted", "danger"),
        createElement("small", facts.join(" · ")),
      ),
    ),
    createActionButton("Undo", () => undoFix(fix)),
  );
}
