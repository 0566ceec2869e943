// Element builders. Strings only become text nodes, so user input and model output can't be markup.

import { createIcon } from "./icons.js";

const TRUNCATION_LENGTH = 500;
const ITEM_KIND_LABELS = {
  answer: "Approved answer",
  link: "Linked answer",
  out_of_scope: "Out of scope",
};

/**
 * `createElement("p.note", {role: "status", onclick}, "text", child)`. The attributes are optional.
 */
export function createElement(selector, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  if (classNames.length > 0) element.classList.add(...classNames);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Flattens `children` and skips `null`, `undefined`, `false` and "". Returns `element`. */
export function setChildren(element, ...children) {
  const presentChildren = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...presentChildren);
  return element;
}

export function createViewHeader(title, description, ...controls) {
  const heading = createElement("h1", { tabindex: -1 }, title);
  const text = createElement("div", heading, createElement("p.muted", description));
  return createElement("div.view-header", text, controls);
}

export const createCard = (title, ...children) =>
  createElement("section.card", createElement("h2", title), children);

export const createMetricTile = (name, value, caption) =>
  createElement(
    "div.card.tile",
    createElement("span", name),
    createElement("strong", value),
    createElement("small", caption),
  );

/** `variant` is "neutral", "success", "info", "warning" or "danger". */
export const createBadge = (text, variant = "neutral") =>
  createElement(`span.badge.${variant}`, text);

export function createScoreBadge(score) {
  if (score === 0) return createBadge("Neutral");
  const suffix = Math.abs(score) < 1 ? ` (${score.toFixed(2)})` : "";
  return score > 0 ? createBadge(`Up${suffix}`, "success") : createBadge(`Down${suffix}`, "danger");
}

export const createEmptyState = (text) => createElement("p.empty", text);

/** An empty list's explanation of what will appear in it, and optionally a link to the next step. */
export const createEmptyGuide = (iconName, title, text, link) =>
  createElement(
    "div.empty.guide",
    createIcon(iconName),
    createElement("h2", title),
    createElement("p", text),
    link,
  );

export const createViewLink = (view, params, text) =>
  createElement("a", { href: formatViewUrl(view, params), dir: "auto" }, text);

const formatViewUrl = (view, params) =>
  `#${view}?${new URLSearchParams(params)}`.replace(/\?$/, "");

export const createBackLink = (view, text) =>
  createElement("a.back-link", { href: `#${view}` }, createIcon("back"), text);

/** `titlesByTab` is keyed by the values of the `tab` parameter of `view`. The default tab is "". */
export function createTabs(view, titlesByTab, currentTab) {
  const links = Object.entries(titlesByTab).map(([tab, title]) => {
    const href = formatViewUrl(view, tab ? { tab } : {});
    return createElement("a", { href, "aria-current": tab === currentTab && "true" }, title);
  });
  return createElement("div.tabs", links);
}

/** Returns where a knowledge item or a citation comes from, such as "faq.pdf › Refunds". */
export function formatItemOrigin({ kind, document, title }) {
  if (!document) return ITEM_KIND_LABELS[kind];
  // A sheet's answers carry the sheet's own name as their title.
  const headings = title && !document.startsWith(title) ? title.split(" > ") : [];
  return [document, ...headings].join(" › ");
}

export const createField = (label, control) =>
  createElement("label", createElement("span", label), control);

export const createSearchField = (placeholder) =>
  createField(
    "Search",
    createElement("input", { name: "search", type: "search", maxlength: 200, placeholder }),
  );

/** `options` is a list of `[value, label]`. */
export function createSelect(name, options) {
  const optionElements = options.map(([value, label]) => createElement("option", { value }, label));
  return createElement("select", { name }, optionElements);
}

export const createMeter = (value, max, label) =>
  createElement("meter", { value, max, "aria-label": label });

/**
 * `columns` maps each title to a function that renders a row's cell. The first is the row header.
 */
export function createTable(label, columns, rows, renderTitle = (title) => title) {
  const [renderRowHeader, ...cellRenderers] = Object.values(columns);
  const createRow = (row) => {
    const rowHeader = createElement("th", { scope: "row" }, renderRowHeader(row));
    const cells = cellRenderers.map((renderCell) => createElement("td", renderCell(row)));
    return createElement("tr", rowHeader, cells);
  };
  const columnHeaders = Object.keys(columns).map((title) =>
    createElement("th", { scope: "col" }, renderTitle(title)),
  );
  const head = createElement("thead", createElement("tr", columnHeaders));
  const body = createElement("tbody", rows.map(createRow));
  // Focusable, so that keyboard users can scroll it on a narrow screen.
  const attributes = { role: "group", "aria-label": label, tabindex: 0 };
  return createElement("div.table-container", attributes, createElement("table", head, body));
}

/** Renders labelled texts, such as a message and its reply. Skips null, and truncates long ones. */
export function createTextList(textsByLabel) {
  const items = Object.entries(textsByLabel)
    .filter(([, text]) => text !== null)
    .map(([label, text]) => [createElement("dt", label), createExpandableText(text)]);
  return createElement("dl.text-list", items);
}

function createExpandableText(text) {
  const element = createElement("dd", { dir: "auto", tabindex: -1 });
  if (text.length <= TRUNCATION_LENGTH) {
    return setChildren(element, text || createElement("em.muted", "(empty)"));
  }
  const expandText = () => setChildren(element, text).focus();
  const expandButton = createElement("button.text-button", { onclick: expandText }, "Show all");
  const excerpt = text.slice(0, TRUNCATION_LENGTH).toWellFormed();
  return setChildren(element, `${excerpt}… `, expandButton);
}
