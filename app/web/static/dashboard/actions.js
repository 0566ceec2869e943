// Buttons that run an asynchronous action, and the toast that reports its result.

import { getElement } from "../dom.js";
import { waitUntilErrorExpires } from "../error-expiry.js";
import { getErrorMessage } from "../errors.js";
import { sleep } from "../timing.js";
import { createElement } from "./components.js";

const SUCCESS_DISPLAY_MS = 6000;

let toastId = 0;

export const showToast = (text) => showToastUntil(text, sleep(SUCCESS_DISPLAY_MS), false);

export const clearToast = () => setToast("", false);

/** The button ignores clicks while `runAction` is pending, and shows its error in the toast. */
export function createActionButton(label, runAction, attributes = {}) {
  const button = createElement("button", { type: "button", ...attributes }, label);
  button.onclick = async () => {
    // Not `disabled`, which would drop the keyboard focus.
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    clearToast();
    try {
      await runAction();
    } catch (error) {
      showToastUntil(getErrorMessage(error), waitUntilErrorExpires(error), true);
    } finally {
      button.ariaDisabled = null;
    }
  };
  return button;
}

async function showToastUntil(text, expiry, isError) {
  setToast(text, isError);
  const shownToastId = toastId;
  await expiry;
  if (toastId === shownToastId) clearToast();
}

function setToast(text, isError) {
  toastId += 1;
  getElement("toast").textContent = text;
  getElement("toast").classList.toggle("error", isError);
}
