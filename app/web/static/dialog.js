// Modal dialogs.

import { suspendClicks } from "./click-guard.js";
import { getElement } from "./dom.js";
import { translate } from "./page-config.js";

const pendingResults = new WeakMap();

/** Shows `dialog`, and resolves to the value of the button that closed it. */
export async function showDialog(dialog) {
  // "close" fires a frame late, and must not be taken as the result of the next call.
  if (!dialog.open) await pendingResults.get(dialog);
  dialog.returnValue = "";
  dialog.showModal();
  suspendClicks(dialog);
  const result = new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  });
  pendingResults.set(dialog, result);
  return result;
}

/** Resolves to whether the user confirmed. `body` is a list of nodes and strings. */
export async function confirmAction({
  title,
  body,
  confirmLabel,
  cancelLabel = translate("Cancel"),
  isDestructive = false,
}) {
  const dialog = getElement("confirm");
  // One click must not confirm two actions.
  if (dialog.open) return false;
  getElement("confirm-title").textContent = title;
  getElement("confirm-body").replaceChildren(...body);
  getElement("confirm-button").textContent = confirmLabel;
  getElement("confirm-button").className = isDestructive ? "danger" : "primary";
  getElement("cancel-button").textContent = cancelLabel;
  return (await showDialog(dialog)) === "confirmed";
}
