// The open conversation: loading it, sending messages, regenerating, and syncing with the server.

import { requestAsUser } from "./api.js";
import * as composer from "./composer.js";
import { waitUntilReachable } from "./connection.js";
import { getElement } from "./dom.js";
import { ConnectionError } from "./errors.js";
import { clearNotice, showError, withErrorNotice } from "./notice.js";
import { createConversationRating } from "./rating.js";
import { ReplyStream } from "./reply-stream.js";
import { scrollToEnd } from "./scroll.js";
import { getState, setState } from "./session-state.js";
import { sleep } from "./timing.js";
import { TurnView } from "./turn-view.js";

const REPLICA_LAG_MS = 1000;

const turnList = getElement("turns");
const conversationRating = getElement("conversation-rating");
const viewsByElement = new WeakMap();

// Replaced on each navigation, so that a late response can detect by identity that it is stale.
let current = { id: null };
let activeStream = null;
let streamCount = 0;

/**
 * Fires "open" when another conversation is shown, and "change" when stored ones may have changed.
 * "load" has the open conversation, as fetched, in `detail`.
 */
export const conversationEvents = new EventTarget();

export const getCurrentConversationId = () => current.id;
export const stopReply = () => activeStream?.stop();

export function startNewConversation() {
  stopReply();
  clearNotice();
  renderEmptyConversation();
}

export async function openConversation(id) {
  stopReply();
  clearNotice();
  try {
    await loadConversation(id);
  } catch (error) {
    if (error.status === 404) emitEvent("change");
    throw error;
  }
}

/** Reopens the conversation from before a reload. An unstored message returns to the composer. */
export async function restoreSession() {
  if (activeStream) return;
  const pending = getState("unanswered");
  const id = pending?.metadata?.conversation_id ?? getState("conversation");
  let conversation = null;
  try {
    if (id) conversation = await loadConversation(id);
  } catch (error) {
    if (error.status !== 404) throw error;
    renderEmptyConversation();
  } finally {
    const isStored = hasReply(conversation, pending?.metadata?.id);
    if (pending && !isStored) composer.restoreMessage(pending.message);
    if (pending === getState("unanswered")) setState("unanswered", null);
  }
}

export async function sendMessage(message) {
  const origin = current;
  const lastReplyId = getTurnViews().at(-1)?.replyId;
  const view = createTurnView(message);
  turnList.append(view.element);
  setState("unanswered", { message });
  const { stream, reply, error } = await streamIntoView(view, {
    path: "chat",
    body: { message, conversation_id: origin.id, expected_reply_id: lastReplyId },
    onStart: (metadata) => setState("unanswered", { message, metadata }),
    retry: composer.submitDraft,
  });
  setState("unanswered", null);

  // Render the likely outcome at once: the server may be too slow to confirm it.
  const displayedReply = reply ?? getPartialReply(stream, view);
  if (displayedReply) {
    view.renderTurn(displayedReply);
    if (origin === current && !origin.id) setConversationId(displayedReply.conversation_id);
  } else {
    view.element.remove();
    composer.restoreMessage(message);
  }

  if (reply) emitEvent("change");
  else if (isConversationStale(error)) await syncConversation(origin, origin.id);
  else
    await reconcileInterruptedTurn({
      origin,
      stream,
      message,
      isDisplayed: Boolean(displayedReply),
    });
}

async function regenerateReply(oldView) {
  if (activeStream) return;
  const origin = current;
  const newView = createTurnView(oldView.message);
  oldView.element.replaceWith(newView.element);
  const { stream, reply, error } = await streamIntoView(newView, {
    path: `conversations/${origin.id}/regenerate`,
    body: { expected_reply_id: oldView.replyId },
    retry: () => regenerateReply(oldView),
  });
  if (reply) {
    newView.renderTurn(reply);
    emitEvent("change");
    return;
  }
  newView.element.replaceWith(oldView.element);
  await stream.closed;
  const mayHaveChanged = stream.metadata || [404, 409].includes(error?.status);
  if (mayHaveChanged) await syncConversation(origin, origin.id);
}

function isConversationStale(error) {
  return error?.status === 404 || error?.code === "stale_conversation";
}

/** Resolves to `{stream, reply, error}`. `reply` is set only if the stream completed. */
async function streamIntoView(view, { path, body, onStart, retry }) {
  const stream = new ReplyStream(path, body, { onStart, onText: (text) => view.appendText(text) });
  activeStream = stream;
  streamCount += 1;
  clearNotice();
  composer.setStreaming(true);
  scrollToEnd();
  try {
    return { stream, reply: await stream.result };
  } catch (error) {
    showError(error, retry);
    return { stream, error };
  } finally {
    activeStream = null;
    composer.setStreaming(false);
  }
}

/** Returns the reply as far as it got, or null unless `stream` was stopped after visible text. */
function getPartialReply(stream, view) {
  if (!stream.isStopped || !view.replyText.trim()) return null;
  return { ...stream.metadata, reply: view.replyText, finish_reason: "cancelled" };
}

/**
 * After a stop or a failure, leaves `message` in the conversation if it is stored, else in the
 * composer.
 */
async function reconcileInterruptedTurn({ origin, stream, message, isDisplayed }) {
  await stream.closed;
  if (!stream.metadata) return;
  const { id: replyId, conversation_id: conversationId } = stream.metadata;
  let conversation = await fetchWhenIdle(conversationId);
  if (isDisplayed && !hasReply(conversation, replyId)) {
    // Only the replica that generates a reply makes a read wait until it is stored.
    await sleep(REPLICA_LAG_MS);
    conversation = await fetchWhenIdle(conversationId);
  }
  if (conversation === undefined) return;
  const isStored = hasReply(conversation, replyId);
  if (isDisplayed && !isStored) composer.restoreMessage(message);
  if (isStored && !isDisplayed) {
    composer.removeRestoredMessage(message);
    clearNotice();
  }
  applyStoredConversation(origin, conversationId, conversation);
}

/** Renders conversation `id` as stored, if `origin` is still open, and resolves to it. */
async function syncConversation(origin, id) {
  const conversation = await fetchWhenIdle(id);
  if (conversation !== undefined) applyStoredConversation(origin, id, conversation);
  return conversation;
}

export const reloadConversation = () => syncConversation(current, current.id);

/**
 * Fetches conversation `id` at a time when no reply is streaming, and retries through an outage.
 * Resolves to null if it doesn't exist, and to undefined after any other error, which it shows.
 */
async function fetchWhenIdle(id) {
  for (;;) {
    await activeStream?.result.catch(() => null);
    const streamCountAtRequest = streamCount;
    let conversation = null;
    try {
      conversation = await fetchConversation(id);
    } catch (error) {
      if (error instanceof ConnectionError) {
        await waitUntilReachable();
        continue;
      }
      if (error.status !== 404) {
        showError(
          error,
          withErrorNotice(() => openConversation(id)),
        );
        return undefined;
      }
    }
    if (streamCount === streamCountAtRequest && !activeStream) return conversation;
  }
}

/** `conversation` is null if the server has none with this `id`. */
function applyStoredConversation(origin, id, conversation) {
  emitEvent("change");
  if (origin !== current) return;
  if (conversation && !current.id) setConversationId(id, conversation.rating);
  if (current.id !== id) return;
  if (!conversation) return renderEmptyConversation();
  renderTurns(conversation.turns, getTurnViews());
  emitEvent("load", conversation);
}

const fetchConversation = (id) => requestAsUser("GET", `conversations/${id}`);

const hasReply = (conversation, replyId) =>
  Boolean(conversation?.turns.some(({ id }) => id === replyId));

const emitEvent = (name, detail) =>
  conversationEvents.dispatchEvent(new CustomEvent(name, { detail }));

/** If the request fails, the previous conversation stays on display. */
async function loadConversation(id) {
  const navigation = { ...current };
  current = navigation;
  setLoading(true);
  try {
    const conversation = await fetchConversation(id);
    if (current === navigation) renderConversation(conversation);
    return conversation;
  } finally {
    if (current === navigation) setLoading(false);
  }
}

function setLoading(isLoading) {
  getElement("loading").hidden = !isLoading;
  composer.setSendDisabled(isLoading);
}

const renderEmptyConversation = () => renderConversation({ id: null, turns: [] });

function renderConversation(conversation) {
  current = {};
  setConversationId(conversation.id, conversation.rating);
  renderTurns(conversation.turns, []);
  emitEvent("load", conversation);
  setLoading(false);
  scrollToEnd();
}

/**
 * Those of `reusableViews` whose reply is in `turns` stay in the DOM, with their focus and editor.
 */
function renderTurns(turns, reusableViews) {
  const viewsByReplyId = new Map(reusableViews.map((view) => [view.replyId, view]));
  const elements = turns.map((turn) => {
    const view = viewsByReplyId.get(turn.id) ?? createTurnView(turn.message);
    view.renderTurn(turn);
    return view.element;
  });
  for (const { element } of getTurnViews()) {
    if (!elements.includes(element)) element.remove();
  }
  for (const [index, element] of elements.entries()) {
    const elementAtIndex = turnList.children[index] ?? null;
    if (elementAtIndex !== element) turnList.insertBefore(element, elementAtIndex);
  }
}

function createTurnView(message) {
  const view = new TurnView(message, { onRegenerate: regenerateReply, reloadConversation });
  viewsByElement.set(view.element, view);
  return view;
}

const getTurnViews = () => Array.from(turnList.children, (element) => viewsByElement.get(element));

function setConversationId(id, rating = null) {
  current.id = id;
  setState("conversation", id);
  conversationRating.hidden = !id;
  if (id) {
    const control = createConversationRating({ id, rating }, reloadConversation);
    conversationRating.replaceChildren(control.element);
  }
  emitEvent("open");
}
