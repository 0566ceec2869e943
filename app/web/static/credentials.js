// The API key and the admin key, in `sessionStorage`, so that they end with the tab.

import { showDialog } from "./dialog.js";
import { getElement } from "./dom.js";
import { translate } from "./page-config.js";

const API_KEY_STORAGE_KEY = "rapport.apiKey";
const ADMIN_KEY_STORAGE_KEY = "rapport.adminKey";

let pendingPrompt = null;

const getApiKey = () => sessionStorage.getItem(API_KEY_STORAGE_KEY);

export const getAdminKey = () => sessionStorage.getItem(ADMIN_KEY_STORAGE_KEY);
export const setAdminKey = (key) => sessionStorage.setItem(ADMIN_KEY_STORAGE_KEY, key);
export const clearAdminKey = () => sessionStorage.removeItem(ADMIN_KEY_STORAGE_KEY);

// The chat routes accept the admin key too, so the operator isn't prompted for a second key.
export const getChatKey = () => getApiKey() ?? getAdminKey();

/** Moves the key in `#admin=KEY` from the URL to storage. Returns whether there was one. */
export function consumeAdminKeyFromUrl() {
  // URLSearchParams would decode a "+" in the key as a space.
  const fragment = location.hash.slice(1).replaceAll("+", "%2B");
  const key = new URLSearchParams(fragment).get("admin");
  if (!key) return false;
  history.replaceState(null, "", location.pathname + location.search);
  setAdminKey(key);
  return true;
}

/** Resolves to whether a key was entered. Concurrent callers share one dialog. */
export function promptForApiKey() {
  pendingPrompt ??= showApiKeyDialog().finally(() => (pendingPrompt = null));
  return pendingPrompt;
}

async function showApiKeyDialog() {
  const input = getElement("key");
  getElement("key-hint").textContent = getApiKey()
    ? translate("That key was not accepted. Try again.")
    : translate("Enter the API key that you got from whoever runs it.");
  const isSubmitted = (await showDialog(getElement("key-prompt"))) === "continue";
  if (isSubmitted) sessionStorage.setItem(API_KEY_STORAGE_KEY, input.value.trim());
  input.value = "";
  return isSubmitted;
}
