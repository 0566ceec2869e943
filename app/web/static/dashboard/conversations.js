// The searchable list of conversations, rated or not.

import {
  createElement,
  createEmptyGuide,
  createEmptyState,
  createField,
  createSearchField,
  createSelect,
  createViewHeader,
  createViewLink,
} from "./components.js";
import { createConversationDetail } from "./conversation-detail.js";
import { FilterForm } from "./filter-form.js";
import { formatCount, formatDateTime } from "./format.js";
import { createIndexingNote } from "./indexing-note.js";
import { PaginatedList } from "./paginated-list.js";
import { createSourceBadge, createThumbBadge, SOURCE_LABELS } from "./transcript.js";

const DESCRIPTION =
  "Rated or not, newest first. Each shows its last reply that matches the filters.";
const SOURCE_OPTIONS = [["", "Any"], ...Object.entries(SOURCE_LABELS)];
const THUMB_OPTIONS = [
  ["", "Any"],
  ["up", "Up"],
  ["down", "Down"],
];

export function createConversationsView(params) {
  if (params.has("conversation")) return createConversationDetail(params.get("conversation"));
  const filterForm = new FilterForm(
    params,
    createSearchField("Words in a message or reply"),
    createField("Source", createSelect("source", SOURCE_OPTIONS)),
    createField("Thumb", createSelect("thumb", THUMB_OPTIONS)),
    createElement("input", { type: "hidden", name: "item_id" }),
  );
  const list = new PaginatedList("conversations", {
    filterForm,
    renderRows: (conversations) => createElement("ul.list", conversations.map(createRow)),
    renderNote: createIndexingNote(() => list, "reply", "replies"),
    renderEmpty(filterValues) {
      if (Object.values(filterValues).some(Boolean)) {
        return createEmptyState("No conversation matches.");
      }
      const text = "Every conversation is listed here, with the source of each reply.";
      const chatLink = createElement("a", { href: "./" }, "Open the chat");
      return createEmptyGuide("conversations", "No conversations yet", text, chatLink);
    },
  });
  const itemNote =
    params.get("item_id") &&
    createElement(
      "p.callout",
      "Only conversations that used one answer or passage.",
      createViewLink("conversations", {}, "Show all"),
    );
  return [
    createViewHeader("Conversations", DESCRIPTION),
    filterForm.element,
    itemNote,
    list.element,
  ];
}

function createRow(conversation) {
  const { reply_id: replyId, message, reply, user, reply_count: replyCount } = conversation;
  const link = createViewLink("conversations", { conversation: replyId }, message || "(empty)");
  return createElement(
    "li.linked",
    createElement(
      "div.list-main",
      createElement("h2.clamped", link),
      createElement("p.clamped", { dir: "auto" }, reply),
      createElement(
        "div.row",
        createSourceBadge(conversation.source),
        createThumbBadge(true, conversation.up_count),
        createThumbBadge(false, conversation.down_count),
        createElement("small", formatCount(replyCount, "reply", "replies")),
        createElement("small.user-tag", { dir: "auto" }, user),
        createElement("small.end", formatDateTime(conversation.created_at)),
      ),
    ),
  );
}
