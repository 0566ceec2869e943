// The list of conversations, most recently updated first.

import { requestAsUser } from "./api.js";
import { suspendClicks } from "./click-guard.js";
import { focusInput } from "./composer.js";
import {
  conversationEvents,
  getCurrentConversationId,
  openConversation,
  startNewConversation,
} from "./conversation.js";
import { confirmAction } from "./dialog.js";
import { cloneTemplate, getElement } from "./dom.js";
import { closeDrawer, initDrawer } from "./drawer.js";
import { clearNotice, withErrorNotice } from "./notice.js";
import { translate } from "./page-config.js";

const PAGE_SIZE = 50;
const DAY_MS = 24 * 3600 * 1000;
// `maxAgeDays` counts back from today's midnight.
const DATE_GROUPS = [
  { title: "Today", maxAgeDays: 0 },
  { title: "Yesterday", maxAgeDays: 1 },
  { title: "Previous 7 days", maxAgeDays: 7 },
  { title: "Earlier", maxAgeDays: Infinity },
];

const list = getElement("conversations");
const showOlderButton = getElement("show-older");

let listedConversations = [];

export function initSidebar() {
  initDrawer();
  conversationEvents.addEventListener("change", withErrorNotice(refreshSidebar));
  conversationEvents.addEventListener("open", highlightCurrentConversation);
  showOlderButton.onclick = withErrorNotice(loadNextPage, { canRetry: true });
  getElement("new-chat").onclick = () => {
    startNewConversation();
    focusChat();
  };
}

/** Reloads the first page, and keeps the older pages that are already listed. */
export async function refreshSidebar() {
  const { conversations, hasMore } = await fetchPage(0).finally(
    () => (list.dataset.emptyText = ""),
  );
  list.dataset.emptyText = translate("No conversations yet");
  const olderConversations = hasMore ? excludeById(listedConversations, conversations) : [];
  if (olderConversations.length === 0) showOlderButton.hidden = !hasMore;
  renderList([...conversations, ...olderConversations]);
}

async function loadNextPage() {
  const { conversations, hasMore } = await fetchPage(listedConversations.length);
  const addedConversations = excludeById(conversations, listedConversations);
  showOlderButton.hidden = !hasMore;
  renderList([...listedConversations, ...addedConversations]);
  findOpenButton(addedConversations[0]?.id)?.focus();
}

async function fetchPage(offset) {
  // The extra row tells whether there is a next page.
  const { data } = await requestAsUser(
    "GET",
    `conversations?limit=${PAGE_SIZE + 1}&offset=${offset}`,
  );
  return { conversations: data.slice(0, PAGE_SIZE), hasMore: data.length > PAGE_SIZE };
}

function excludeById(conversations, excludedConversations) {
  const excludedIds = new Set(excludedConversations.map(({ id }) => id));
  return conversations.filter(({ id }) => !excludedIds.has(id));
}

function renderList(conversations) {
  const haveRowsMoved = listedConversations.some(
    ({ id }, index) => id !== conversations[index]?.id,
  );
  if (haveRowsMoved) suspendClicks(list);
  listedConversations = conversations;
  const focusedId = document.activeElement.dataset.id;
  const groups = Map.groupBy(conversations, getDateGroupTitle);
  list.replaceChildren(...Array.from(groups, createDateGroup));
  highlightCurrentConversation();
  findOpenButton(focusedId)?.focus();
}

function getDateGroupTitle(conversation) {
  const midnight = new Date().setHours(0, 0, 0, 0);
  const ageDays = (midnight - Date.parse(conversation.updated_at)) / DAY_MS;
  return DATE_GROUPS.find(({ maxAgeDays }) => ageDays <= maxAgeDays).title;
}

function createDateGroup([title, conversations]) {
  const element = cloneTemplate("date-group");
  element.querySelector("h2").textContent = translate(title);
  element.querySelector("ul").append(...conversations.map(createListItem));
  return element;
}

function createListItem(conversation) {
  const { id, title } = conversation;
  const element = cloneTemplate("conversation-item");
  const [openButton, deleteButton] = element.querySelectorAll("button");
  openButton.dataset.id = id;
  openButton.textContent = title;
  openButton.title = title;
  openButton.onclick = () => selectConversation(id);
  deleteButton.setAttribute("aria-label", translate("Delete: {title}", { title }));
  deleteButton.onclick = async () => {
    if (await confirmDeletion(title)) await deleteConversation(conversation);
  };
  return element;
}

const getOpenButtons = () => [...list.querySelectorAll(".open")];
const findOpenButton = (id) => getOpenButtons().find((button) => button.dataset.id === id);

function highlightCurrentConversation() {
  for (const button of getOpenButtons()) {
    button.setAttribute("aria-current", button.dataset.id === getCurrentConversationId());
  }
}

const selectConversation = withErrorNotice(
  (id) => {
    focusChat();
    return openConversation(id);
  },
  { canRetry: true },
);

const deleteConversation = withErrorNotice(async (conversation) => {
  clearNotice();
  try {
    await requestAsUser("DELETE", `conversations/${conversation.id}`);
  } catch (error) {
    if (error.status !== 404) {
      focusChat(); // the drawer would cover the notice
      throw error;
    }
  }
  renderList(excludeById(listedConversations, [conversation]));
  if (conversation.id === getCurrentConversationId()) startNewConversation();
  getElement("new-chat").focus();
});

function confirmDeletion(title) {
  const warning = translate("“{title}” and its ratings will be erased for good.");
  const [prefix, suffix] = warning.split("{title}");
  // <bdi> keeps a title in another direction from reordering the sentence.
  const paragraph = document.createElement("p");
  paragraph.append(
    prefix,
    Object.assign(document.createElement("bdi"), { textContent: title }),
    suffix,
  );
  return confirmAction({
    title: translate("Delete this conversation?"),
    body: [paragraph],
    confirmLabel: translate("Delete"),
    cancelLabel: translate("Keep"),
    isDestructive: true,
  });
}

function focusChat() {
  closeDrawer();
  focusInput();
}
