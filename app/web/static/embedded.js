// The chat page inside the widget's iframe. A browser may deny an iframe cookies and storage, so
// the host page (widget.js) stores the visitor token and the session state, over a MessageChannel.

import { useVisitorToken } from "./api.js";
import { focusInput } from "./composer.js";
import { getElement } from "./dom.js";
import { initState } from "./session-state.js";

export const isEmbedded = parent !== window;

const { port1: hostPort, port2: transferredPort } = new MessageChannel();

/** Marks the launcher, if the panel is closed. */
export function notifyHostOfReply() {
  if (isEmbedded) hostPort.postMessage({ hasNewReply: true });
}

export async function initEmbeddedPage() {
  // Any target origin is safe: the CSP's `frame-ancestors` admits only RAPPORT_ALLOWED_ORIGINS.
  parent.postMessage("rapport", "*", [transferredPort]);
  const { data: config } = await new Promise((resolve) => (hostPort.onmessage = resolve));

  let tokenRenewal = null;
  function renewToken() {
    if (!tokenRenewal) {
      tokenRenewal = Promise.withResolvers();
      hostPort.postMessage({ renewToken: true });
    }
    return tokenRenewal.promise;
  }
  hostPort.onmessage = ({ data }) => {
    if (data === "opened") return focusInput();
    tokenRenewal.resolve(data.token);
    tokenRenewal = null;
  };
  useVisitorToken(config.token, renewToken);
  initState(config.state, (state) => hostPort.postMessage({ state }));

  document.title = config.title;
  getElement("name").textContent = config.title;
  bindCloseControls(() => hostPort.postMessage({ close: true }));
}

function bindCloseControls(closePanel) {
  getElement("close").hidden = false;
  getElement("close").onclick = closePanel;
  addEventListener("keydown", ({ key, isComposing }) => {
    if (key === "Escape" && !isComposing && !document.querySelector("dialog[open]")) closePanel();
  });
}
