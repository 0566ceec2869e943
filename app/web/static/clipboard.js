// Copy buttons.

import { announceToScreenReader, withErrorNotice } from "./notice.js";
import { translate } from "./page-config.js";

const CONFIRMATION_MS = 1500;

export function bindCopyButton(button, text) {
  const showIcon = (name) => button.querySelector("use").setAttribute("href", `#${name}-icon`);
  button.onclick = withErrorNotice(async () => {
    await copyText(text);
    announceToScreenReader(translate("Copied."));
    showIcon("done");
    setTimeout(showIcon, CONFIRMATION_MS, "copy");
  });
}

export async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // `navigator.clipboard` exists only in secure contexts, so plain HTTP needs `execCommand`.
  const setClipboardData = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", setClipboardData, { once: true });
  document.execCommand("copy");
}
