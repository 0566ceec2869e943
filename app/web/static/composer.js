// The message input with its Send and Stop buttons. The draft survives a reload.

import { suspendClicks } from "./click-guard.js";
import { getElement } from "./dom.js";
import { getState, setState } from "./session-state.js";

const DRAFT_SEPARATOR = "\n\n";

// A touch keyboard has no Shift+Enter, and covers half the screen while the input has the focus.
const touchScreenQuery = matchMedia("(pointer: coarse)");

const form = getElement("composer");
const input = getElement("message");
const sendButton = getElement("send");
const stopButton = getElement("stop");

export function initComposer({ onSend, onStop }) {
  // The user may have typed before the scripts loaded.
  setDraft(input.value || (getState("draft") ?? ""));
  focusInput();
  input.oninput = handleDraftChange;
  input.onkeydown = (event) => {
    const isPlainEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
    if (!isPlainEnter || touchScreenQuery.matches) return;
    event.preventDefault();
    if (!event.repeat) submitDraft();
  };
  form.onkeydown = (event) => {
    if (event.key !== "Escape" || stopButton.hidden) return;
    event.stopPropagation();
    onStop();
  };
  // Send and Stop replace each other at the same position.
  sendButton.onclick = () => suspendClicks(stopButton);
  stopButton.onclick = () => {
    suspendClicks(sendButton);
    onStop();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const message = input.value.trim();
    if (!message || sendButton.hidden || sendButton.disabled) return;
    setDraft("");
    onSend(message);
  };
}

export const submitDraft = () => form.requestSubmit();

/** Shows Stop instead of Send while `isStreaming`. */
export function setStreaming(isStreaming) {
  const willLoseFocus = [sendButton, stopButton, document.body].includes(document.activeElement);
  sendButton.hidden = isStreaming;
  stopButton.hidden = !isStreaming;
  // The widget must not take the focus from its host page.
  if (willLoseFocus && document.hasFocus()) focusInput();
}

export function setSendDisabled(isDisabled) {
  sendButton.disabled = isDisabled;
}

/** Prepends an unsent `message` to the draft. */
export function restoreMessage(message) {
  setDraft([message, input.value].filter(Boolean).join(DRAFT_SEPARATOR));
}

/** Undoes `restoreMessage`, unless the user has edited `message` since. */
export function removeRestoredMessage(message) {
  const prefix = message + DRAFT_SEPARATOR;
  if (input.value === message) setDraft("");
  else if (input.value.startsWith(prefix)) setDraft(input.value.slice(prefix.length));
}

export function focusInput() {
  if (!touchScreenQuery.matches) input.focus();
}

function setDraft(text) {
  input.value = text;
  handleDraftChange();
}

function handleDraftChange() {
  setState("draft", input.value);
  input.style.height = "auto";
  // `scrollHeight` is 0 while the input is hidden.
  if (input.scrollHeight) input.style.height = `${input.scrollHeight}px`;
}
