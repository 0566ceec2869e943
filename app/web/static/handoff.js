// The handoff panel below the conversation: the offer, the contact form, and the wait for a person.
// handoff.css shows the offer after a fallback, a request for a person, or a thumb down.

import { requestAsUser } from "./api.js";
import { focusInput } from "./composer.js";
import {
  conversationEvents,
  getCurrentConversationId,
  reloadConversation,
} from "./conversation.js";
import { getElement, setText } from "./dom.js";
import { clearNotice, withErrorNotice } from "./notice.js";
import { offersHandoff, translate } from "./page-config.js";
import { scrollToEnd } from "./scroll.js";
import { getState, setState } from "./session-state.js";
import { startPolling } from "./timing.js";

const POLL_INTERVAL_MS = 4000;

const form = getElement("handoff-form");

let handoff = null;
let isSubmitting = false;

const isOpen = () => handoff !== null && handoff.status !== "closed";

/** `onReply` is called when a person's reply has arrived. */
export function initHandoff({ onReply }) {
  conversationEvents.addEventListener("open", () => {
    handoff = null;
    form.hidden = true;
    form.elements.message.value = "";
    renderPanel();
  });
  conversationEvents.addEventListener("load", ({ detail }) => {
    const previous = getState("openHandoff");
    setHandoff(detail.handoff);
    storeOpenHandoff();
    if (handoff && previous?.id === handoff.id && previous.answeredAt !== handoff.answered_at) {
      onReply();
    }
  });
  getElement("handoff-offer").onclick = openForm;
  getElement("handoff-edit").onclick = openForm;
  getElement("handoff-close").onclick = closeHandoff;
  getElement("handoff-cancel").onclick = closeForm;
  form.onsubmit = submitForm;
  form.onkeydown = (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.stopPropagation();
    closeForm();
  };
  startPolling(pollHandoff, POLL_INTERVAL_MS);
}

/** Ignores a late response: one for another conversation, or older than what is displayed. */
function setHandoff(newHandoff) {
  if (!newHandoff || newHandoff.conversation_id !== getCurrentConversationId()) return;
  if (handoff && Date.parse(newHandoff.updated_at) < Date.parse(handoff.updated_at)) return;
  handoff = newHandoff;
  storeOpenHandoff();
  renderPanel();
}

/** The widget reads this on the host's next page, and then loads the chat to keep polling. */
function storeOpenHandoff() {
  setState("openHandoff", isOpen() ? { id: handoff.id, answeredAt: handoff.answered_at } : null);
}

async function pollHandoff() {
  if (!isOpen()) return;
  const { id, answered_at: answeredAt } = handoff;
  // After any failure but a 404, the next poll tries again.
  const latest = await requestAsUser("GET", `handoffs/${id}`).catch((error) => {
    if (error.status === 404 && handoff?.id === id) setHandoff({ ...handoff, status: "closed" });
  });
  if (!latest || handoff?.id !== id) return;
  if (latest.answered_at === answeredAt) setHandoff(latest);
  else await reloadConversation();
}

function openForm() {
  form.hidden = false;
  if (isOpen()) {
    form.elements.contact.value = handoff.contact ?? "";
    form.elements.message.value = handoff.message ?? "";
  }
  renderPanel();
  form.elements.contact.focus();
  scrollToEnd();
}

function closeForm() {
  form.hidden = true;
  renderPanel();
  focusInput();
}

const submitForm = withErrorNotice(async (event) => {
  event.preventDefault();
  if (isSubmitting) return;
  isSubmitting = true;
  clearNotice();
  const fields = Object.fromEntries(new FormData(form));
  const body = { conversation_id: getCurrentConversationId(), ...fields };
  setHandoff(await requestAsUser("POST", "handoffs", body).finally(() => (isSubmitting = false)));
  closeForm();
});

const closeHandoff = withErrorNotice(async () => {
  clearNotice();
  const { id, answered_at: answeredAt } = handoff;
  const closedHandoff = await requestAsUser("POST", `handoffs/${id}/close`);
  setHandoff(closedHandoff);
  focusInput();
  // Polling has stopped, so a reply since the last poll would be missed.
  if (closedHandoff.answered_at !== answeredAt) await reloadConversation();
});

function renderPanel() {
  const hasJoined = Boolean(handoff?.answered_at);
  getElement("handoff-offer").hidden = !offersHandoff || isOpen() || !form.hidden;
  getElement("handoff-panel").classList.toggle("open", isOpen() && form.hidden);
  getElement("handoff-buttons").hidden = !isOpen() || !form.hidden;
  getElement("handoff-edit").hidden = !offersHandoff;
  setText(getElement("handoff-status"), form.hidden ? describeStatus() : "");
  setText(getElement("handoff-contact"), handoff?.contact ?? "");
  setText(
    getElement("handoff-edit"),
    handoff?.contact ? translate("Change contact") : translate("Leave a contact"),
  );
  setText(
    getElement("handoff-close"),
    hasJoined ? translate("Back to the bot") : translate("Cancel request"),
  );
}

function describeStatus() {
  if (!handoff) return "";
  if (!isOpen()) return translate("The request for a person is closed.");
  if (handoff.answered_at) return translate("A person has joined. Your messages go to them.");
  return translate("Waiting for a person. Their reply will appear here.");
}
