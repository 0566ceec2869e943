// On a narrow screen, the sidebar is a drawer over the chat.

import { getElement } from "./dom.js";

const narrowScreenQuery = matchMedia("(max-width: 46rem)"); // must match layout.css
const menuButton = getElement("menu");

const isDrawerOpen = () => menuButton.getAttribute("aria-expanded") === "true";

export const closeDrawer = () => setDrawerOpen(false);

export function initDrawer() {
  menuButton.onclick = () => setDrawerOpen(!isDrawerOpen());
  getElement("scrim").onclick = closeDrawer;
  narrowScreenQuery.onchange = closeDrawer;
  getElement("app-header").onkeydown = closeOnEscape;
  getElement("sidebar").onkeydown = closeOnEscape;
}

function closeOnEscape(event) {
  if (event.key !== "Escape" || !isDrawerOpen()) return;
  event.stopPropagation();
  closeDrawer();
  menuButton.focus();
}

function setDrawerOpen(isOpen) {
  menuButton.setAttribute("aria-expanded", isOpen);
  getElement("chat").inert = isOpen;
}
