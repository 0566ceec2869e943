// Line icons on a 24 by 24 grid. They are decorative, so each needs a text beside it.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const CIRCLE = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";
const THUMB_UP =
  "M7 11v9H4v-9zM7 11l4-7c2 0 3 1 2.5 3l-.5 2h5.5c1 0 1.7 1 1.5 2l-1.5 7.5c-.2 1-1 1.5-2 1.5H7";
const THUMB_DOWN =
  "M7 13V4H4v9zM7 13l4 7c2 0 3-1 2.5-3l-.5-2h5.5c1 0 1.7-1 1.5-2l-1.5-7.5c-.2-1-1-1.5-2-1.5H7";

const PATHS = {
  back: "M14 6l-6 6 6 6",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  compare: "M4 5h6v14H4zM14 5h6v14h-6z",
  conversations: "M4 5h16v11h-9l-4 4v-4H4zM8 9h8M8 12h5",
  corrections: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  document: "M6 3h8l4 4v14H6zM14 3v4h4M9 12h6M9 16h6",
  handoffs: "M4 14v-2a8 8 0 0 1 16 0v2M4 13h3v6H4zM17 13h3v6h-3zM19 19c0 1.5-2 2.5-6 2.5",
  knowledge: "M12 7c-2-2-5-2-9-2v13c4 0 7 0 9 2 2-2 5-2 9-2V5c-4 0-7 0-9 2zM12 7v13",
  raters:
    "M9 5a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM3 20c0-6.5 12-6.5 12 0M16 5.5c3 1 3 5 0 6M18 15.5c2 .8 3 2.5 3 4.5",
  report: "M4 4v16h16M8 15l4-5 3 3 5-6",
  settings:
    "M4 7h9M17 7h3M4 17h3M11 17h9M15 5a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM9 15a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  sheet: "M4 5h16v14H4zM4 10h16M4 14.5h16M10 5v14",
  start: `${CIRCLE}M10 8.5l5.5 3.5-5.5 3.5z`,
  thumbDown: THUMB_DOWN,
  thumbUp: THUMB_UP,
  topics: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
  training: "M20 12a8 8 0 0 1-14.5 4.5M4 12a8 8 0 0 1 14.5-4.5M19 3v5h-5M5 21v-5h5",
  upload: "M12 15V4M7.5 8.5L12 4l4.5 4.5M4 15v5h16v-5",
};

export function createIcon(name) {
  const icon = document.createElementNS(SVG_NAMESPACE, "svg");
  icon.setAttribute("viewBox", "0 0 24 24");
  icon.setAttribute("aria-hidden", "true");
  const path = icon.appendChild(document.createElementNS(SVG_NAMESPACE, "path"));
  path.setAttribute("d", PATHS[name]);
  return icon;
}
