// The settings that the server inlines into the chat page. The dashboard has none, and is English.

const config = JSON.parse(document.getElementById("page-config")?.textContent ?? "{}");
const strings = new Map(Object.entries(config.strings ?? {}));

export const offersHandoff = Boolean(config.offersHandoff);

/** Returns the English `text` in the page's language, with each `{name}` taken from `values`. */
export function translate(text, values = {}) {
  const translation = strings.get(text) ?? text;
  return translation.replace(/\{(\w+)\}/g, (placeholder, name) => values[name] ?? placeholder);
}
