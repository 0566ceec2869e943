// The links to the views: a sidebar on a wide screen, and a scrolling row on a narrow one.

import { getElement, setText } from "../dom.js";
import { createElement, setChildren } from "./components.js";
import { formatInteger } from "./format.js";
import { createIcon } from "./icons.js";

export function renderNavigation(views) {
  const groups = [...Map.groupBy(views, ({ group }) => group)].map(([group, groupViews]) => [
    group && createElement("span.navigation-group", group),
    groupViews.map(createNavigationLink),
  ]);
  setChildren(getElement("navigation"), groups);
}

export function markCurrentView(name) {
  const navigation = getElement("navigation");
  for (const link of navigation.querySelectorAll("a")) {
    const isCurrent = link.hash === `#${name}`;
    link.ariaCurrent = isCurrent ? "page" : null;
    if (isCurrent) link.scrollIntoView({ block: "nearest", inline: "center" });
  }
}

export function renderNavigationCounts(status) {
  for (const badge of getElement("navigation").querySelectorAll("[data-count-key]")) {
    const count = status[badge.dataset.countKey];
    setText(badge, count ? formatInteger(count) : "");
  }
}

const createNavigationLink = ({ name, title, icon = name, countKey }) =>
  createElement(
    "a",
    { href: `#${name}` },
    createIcon(icon),
    title,
    countKey && createElement("span.count", { "data-count-key": countKey }),
  );
