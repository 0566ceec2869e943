// The dashboard's entry point: sign-in, and routing by URL fragment.

import { installClickGuard } from "../click-guard.js";
import { initConnectionBanner } from "../connection.js";
import { clearAdminKey, consumeAdminKeyFromUrl, getAdminKey, setAdminKey } from "../credentials.js";
import { STATUS_POLL_INTERVAL_MS } from "../deployment.js";
import { getElement } from "../dom.js";
import { startPolling } from "../timing.js";
import { clearToast } from "./actions.js";
import { getJson } from "./admin-api.js";
import { setChildren } from "./components.js";
import { markCurrentView, renderNavigation } from "./navigation.js";
import { refreshStatus } from "./status.js";
import { VIEWS } from "./views.js";

function renderPage() {
  consumeAdminKeyFromUrl();
  const isSignedIn = getAdminKey() !== null;
  getElement("shell").hidden = !isSignedIn;
  getElement("sign-in").hidden = isSignedIn;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  getElement("definition").hidePopover();
  clearToast();
  if (isSignedIn) {
    renderRoute();
  } else {
    setChildren(getElement("view"));
    getElement("admin-key").focus();
  }
}

function renderRoute() {
  const [route, queryString] = location.hash.split("?");
  const requestedView = VIEWS.find(({ name }) => route === `#${name}`);
  if (!requestedView) {
    openDefaultView();
    return;
  }
  markCurrentView(requestedView.name);
  const view = getElement("view");
  view.ariaBusy = "false"; // until a panel of the new view starts to load
  setChildren(view, requestedView.create(new URLSearchParams(queryString)));
  const heading = view.querySelector("h1");
  document.title = `${heading.textContent} · Rapport`;
  heading.focus({ preventScroll: true });
}

/** Opens the guide until the bot has had a conversation, and the report from then on. */
async function openDefaultView() {
  const initialHash = location.hash;
  // The report shows the error of a failed request.
  const setup = await getJson("setup").catch(() => ({ has_replies: true }));
  if (location.hash !== initialHash || getAdminKey() === null) return;
  history.replaceState(null, "", setup.has_replies ? "#report" : "#start");
  renderRoute();
}

function handleNavigation() {
  renderPage();
  scrollTo(0, 0);
  refreshStatus();
}

function signIn(event) {
  event.preventDefault();
  setAdminKey(getElement("admin-key").value.trim());
  event.target.reset();
  handleNavigation();
}

function signOut(errorMessage = "") {
  clearAdminKey();
  renderPage();
  getElement("sign-in-error").textContent = errorMessage;
}

renderNavigation(VIEWS);
installClickGuard();
initConnectionBanner();
getElement("sign-in").querySelector("form").onsubmit = signIn;
getElement("sign-out").onclick = () => signOut();
addEventListener("adminkeyrejected", () => signOut("That admin key was not accepted."));
addEventListener("hashchange", handleNavigation);
renderPage();
startPolling(refreshStatus, STATUS_POLL_INTERVAL_MS);
