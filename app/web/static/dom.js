// DOM helpers. Text is assigned through `textContent`, never `innerHTML`, so that user input and
// model output can't become markup.

export const getElement = (id) => document.getElementById(id);

export const cloneTemplate = (name) =>
  getElement(`${name}-template`).content.firstElementChild.cloneNode(true);

/** Skips an identical `text`, which would clear the selection and be announced again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
