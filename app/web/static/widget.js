// Embeds the chat in another site: <script src="https://SERVER/static/widget.js" defer></script>
//
// This script renders the launcher, and stores the visitor token and the session state in the host
// page's storage. The chat runs in an iframe (see embedded.js), which isolates the styles.

(() => {
  // The server replaces this with the live settings: see app/api/appearance/rendering.py.
  const config = /* config */ null;
  const translate = (text) => config.strings[text] ?? text;

  const TOKEN_TIMEOUT_MS = 20_000;
  const SLOW_RESPONSE_MS = 4000;
  const SLOW_MESSAGE = translate("The chat is slow to respond. Still waiting…");
  const UNREACHABLE_MESSAGE = translate(
    "Can't reach the chat. Check your connection, and open it again.",
  );
  const BUSY_MESSAGE = translate("The chat is busy. Open it again in a moment.");

  const script = document.currentScript;
  const serverUrl = new URL("..", script.src);
  const title = script.dataset.title || config.name;
  const storageKey = `rapport:${serverUrl}`;

  const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const launcher = createElement("button", {
    ariaLabel: translate("Chat with {name}").replace("{name}", () => title),
    ariaExpanded: "false",
  });
  const statusText = createElement("p", { role: "status" });
  const panel = createElement("div", { role: "dialog", ariaLabel: title, hidden: true });
  const frame = createElement("iframe", { title, allow: "clipboard-write" });

  let token;
  let framePort;
  let slowResponseTimer;

  function readStorage(storageName) {
    try {
      return window[storageName].getItem(storageKey);
    } catch {
      return null;
    }
  }

  function writeStorage(storageName, value) {
    try {
      window[storageName].setItem(storageKey, value);
    } catch {
      // With storage blocked or full, the chat still works until the page unloads.
    }
  }

  /** Resolves to the stored token if it is still valid, and else to a new one. */
  async function fetchToken() {
    const storedToken = readStorage("localStorage");
    const response = await fetch(new URL("v1/visitors", serverUrl), {
      method: "POST",
      headers: storedToken ? { Authorization: `Bearer ${storedToken}` } : {},
      signal: AbortSignal.timeout(TOKEN_TIMEOUT_MS),
    }).catch(() => null);
    const body = await response?.json().catch(() => null);
    if (!body?.token) throw new Error(getTokenErrorMessage(response?.status, body?.error));
    writeStorage("localStorage", body.token);
    return body.token;
  }

  function getTokenErrorMessage(status, error) {
    // A 403 means that the site is misconfigured, and names the setting that its owner must change.
    if (status === 403 && error) return error.message;
    return status === 429 ? BUSY_MESSAGE : UNREACHABLE_MESSAGE;
  }

  async function loadFrame() {
    statusText.textContent = translate("Loading…");
    clearTimeout(slowResponseTimer);
    slowResponseTimer = setTimeout(() => (statusText.textContent = SLOW_MESSAGE), SLOW_RESPONSE_MS);
    try {
      token = await fetchToken();
      frame.src = new URL(`widget?language=${config.language}`, serverUrl);
      panel.append(frame);
    } catch (error) {
      clearTimeout(slowResponseTimer);
      statusText.textContent = error.message;
    }
  }

  function handleHandshake({ source, origin, ports }) {
    const isFromFrame = source === frame.contentWindow && origin === serverUrl.origin;
    if (!isFromFrame || ports.length === 0) return;
    [framePort] = ports;
    framePort.onmessage = handleFrameMessage;
    panel.className = "ready";
    statusText.remove();
    if (!panel.hidden) frame.focus();
    framePort.postMessage({ token, title, state: readStorage("sessionStorage") });
  }

  async function handleFrameMessage({ data }) {
    if (data.close) {
      setPanelOpen(false);
    } else if (data.hasNewReply) {
      setUnread(panel.hidden);
    } else if (data.renewToken) {
      token = await fetchToken().catch(() => token);
      framePort.postMessage({ token });
    } else {
      writeStorage("sessionStorage", data.state);
    }
  }

  function setUnread(isUnread) {
    launcher.classList.toggle("unread", isUnread);
    launcher.title = isUnread ? translate("A person replied") : "";
  }

  function setPanelOpen(isOpen) {
    setUnread(false);
    panel.hidden = !isOpen;
    launcher.ariaExpanded = String(isOpen);
    if (!isOpen) {
      launcher.focus();
    } else if (framePort) {
      frame.focus();
      framePort.postMessage("opened");
    } else {
      loadFrame();
    }
  }

  function mountWidget() {
    const host = createElement("rapport-chat", {
      hidden: true,
      lang: config.language,
      dir: config.direction,
    });
    if (config.color) {
      launcher.style.setProperty("--rapport-color", config.color);
      launcher.style.setProperty("--rapport-icon-color", config.iconColor);
    }
    const stylesheetUrl = new URL("widget.css", script.src);
    const stylesheet = createElement("link", { rel: "stylesheet", href: stylesheetUrl });
    stylesheet.onload = () => (host.hidden = false);
    panel.append(statusText);
    host.attachShadow({ mode: "open" }).append(stylesheet, launcher, panel);
    document.body.append(host);
    if (JSON.parse(readStorage("sessionStorage"))?.openHandoff) loadFrame();
  }

  launcher.onclick = (event) => {
    // The second click of a double click would close the panel that the first one opened.
    if (event.detail <= 1) setPanelOpen(panel.hidden);
  };
  addEventListener("message", handleHandshake);
  if (document.body) mountWidget();
  else addEventListener("DOMContentLoaded", mountWidget);
})();
