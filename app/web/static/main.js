// The chat page's entry point.

import { initAdminBar } from "./admin-bar.js";
import { installClickGuard } from "./click-guard.js";
import { initComposer } from "./composer.js";
import { initConnectionBanner } from "./connection.js";
import { restoreSession, sendMessage, stopReply } from "./conversation.js";
import { getElement } from "./dom.js";
import { initEmbeddedPage, isEmbedded, notifyHostOfReply } from "./embedded.js";
import { initHandoff } from "./handoff.js";
import { withErrorNotice } from "./notice.js";
import { initScrollButton } from "./scroll.js";
import { initStateFromSessionStorage } from "./session-state.js";
import { initSidebar, refreshSidebar } from "./sidebar.js";

const loadConversations = withErrorNotice(() => Promise.all([refreshSidebar(), restoreSession()]), {
  canRetry: true,
});

installClickGuard();
// Before any request, since these set the credentials.
if (isEmbedded) {
  await initEmbeddedPage();
} else {
  initStateFromSessionStorage();
  // Without an API key, the credentials decide which conversations are visible.
  initAdminBar({ onCredentialsChange: loadConversations });
}
initScrollButton();
initSidebar();
initComposer({ onSend: sendMessage, onStop: stopReply });
initHandoff({ onReply: notifyHostOfReply });
for (const button of getElement("suggestions").children) {
  button.onclick = () => sendMessage(button.textContent);
}
initConnectionBanner();
loadConversations();
