// The knowledge view: documents, approved answers, and the test box.

import { createActionButton } from "./actions.js";
import {
  createBackLink,
  createCard,
  createElement,
  createEmptyGuide,
  createEmptyState,
  createField,
  createSearchField,
  createSelect,
  createTabs,
  createViewHeader,
} from "./components.js";
import { FilterForm } from "./filter-form.js";
import { editAnswer } from "./knowledge-editors.js";
import { createAnswerRow, createDocumentRow, createPassageRow } from "./knowledge-rows.js";
import { PaginatedList } from "./paginated-list.js";
import { createTestBox } from "./test-box.js";
import { createDropZone } from "./upload.js";

const DESCRIPTION = "What the bot answers from. A change applies from the next request.";
const TABS = { "": "Documents", answers: "Approved answers", test: "Test a question" };
const SORT_OPTIONS = [
  ["most_used", "Most used"],
  ["least_used", "Least used"],
  ["worst_rated", "Worst rated"],
];
const TAB_FACTORIES = { "": createDocumentsTab, answers: createAnswersTab, test: createTestTab };

export function createKnowledgeView(params) {
  if (params.has("document_id")) return createDocumentDetail(params);
  const tab = Object.hasOwn(TABS, params.get("tab")) ? params.get("tab") : "";
  return [
    createViewHeader("Knowledge", DESCRIPTION),
    createTabs("knowledge", TABS, tab),
    TAB_FACTORIES[tab](params),
  ];
}

function createDocumentsTab(params) {
  const { list, filterForm } = createItemList("documents", params, {
    defaultOrder: "Name",
    createRow: createDocumentRow,
    emptyGuide: createEmptyGuide(
      "document",
      "No documents yet",
      "Add your help pages, manuals or FAQ sheet. The bot then answers from them, and declines other questions.",
    ),
  });
  return [createDropZone(() => list.refresh()), filterForm.element, list.element];
}

function createAnswersTab(params) {
  const { list, filterForm } = createItemList("answers", params, {
    defaultOrder: "Newest",
    createRow: createAnswerRow,
    emptyGuide: createEmptyGuide(
      "knowledge",
      "No approved answers yet",
      "The bot gives an approved answer word for word. Write one, add a sheet, or fix a topic.",
    ),
  });
  const addAnswer = async () => (await editAnswer()) && list.refresh();
  filterForm.element.append(createActionButton("New answer", addAnswer, { class: "primary" }));
  return [filterForm.element, list.element];
}

function createTestTab() {
  const hint = "Uses the live version, without rules or moderation. The question is not logged.";
  return createCard(
    "See what the bot would reply, and why",
    createElement("p.hint", hint),
    createTestBox(),
  );
}

function createDocumentDetail(params) {
  const isSheet = params.get("kind") === "sheet";
  const heading = createElement("h1", { tabindex: -1, dir: "auto" }, "Document");
  const createRow = isSheet ? createAnswerRow : createPassageRow;
  const { list, filterForm } = createItemList(isSheet ? "answers" : "passages", params, {
    defaultOrder: isSheet ? "Newest" : "Position",
    createRow(item, onChange) {
      heading.textContent = item.document;
      return createRow(item, onChange);
    },
    emptyGuide: createEmptyState("This document is empty, or has been deleted."),
  });
  const hint = createElement("p.muted", "An edit lasts until the file is added again.");
  const header = createElement("div", createBackLink("knowledge", "Knowledge"), heading, hint);
  return [header, filterForm.element, list.element];
}

function createItemList(path, params, { defaultOrder, createRow, emptyGuide }) {
  const filterForm = new FilterForm(
    params,
    createSearchField("Words in a name or text"),
    createField("Sort by", createSelect("sort", [["", defaultOrder], ...SORT_OPTIONS])),
    ["tab", "document_id", "kind"].map((name) => createElement("input", { type: "hidden", name })),
  );
  const list = new PaginatedList(path, {
    filterForm,
    renderRows: (items) =>
      createElement(
        "ul.list",
        items.map((item) => createRow(item, () => list.refresh())),
      ),
    renderEmpty: ({ search }) => (search ? createEmptyState("Nothing matches.") : emptyGuide),
  });
  return { list, filterForm };
}
