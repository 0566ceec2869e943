// Exports the report as one self-contained HTML file, whose CSP allows no request and no script.

import { createElement } from "./components.js";

export const REPORT_TITLE = "Is the bot getting better?";

const CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";
const INLINED_STYLESHEETS = ["base.css", "components.css", "report.css"];
const OBJECT_URL_LIFETIME_MS = 60_000;

export function downloadReport(report) {
  const file = new Blob([serializeReport(report)], { type: "text/html" });
  const href = URL.createObjectURL(file);
  const date = new Date().toISOString().slice(0, 10);
  createElement("a", { href, download: `rapport-report-${date}.html` }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
}

export function expandDetails(root) {
  for (const details of root.querySelectorAll("details")) details.open = true;
}

function serializeReport(report) {
  const headElements = [
    createElement("meta", { charset: "utf-8" }),
    createElement("meta", {
      "http-equiv": "Content-Security-Policy",
      content: CONTENT_SECURITY_POLICY,
    }),
    createElement("meta", { name: "viewport", content: "width=device-width, initial-scale=1" }),
    createElement("meta", { name: "color-scheme", content: "light dark" }),
    createElement("title", `Rapport: ${REPORT_TITLE}`),
  ];
  const headHtml = headElements.map((element) => element.outerHTML).join("");

  // An inert document doesn't load the data: images, which this page's CSP would block.
  const { body } = document.implementation.createHTMLDocument();
  body.append(
    createElement(
      "main.exported-report",
      createElement("h1", REPORT_TITLE),
      report.cloneNode(true),
    ),
  );
  replacePlotsWithImages(body, report.querySelectorAll("canvas"));
  for (const link of body.querySelectorAll("a, button.term"))
    link.replaceWith(createElement("bdi", link.textContent));
  expandDetails(body);
  return `<!doctype html><html lang="en">${headHtml}<style>${collectCss()}</style>${body.outerHTML}</html>`;
}

/** `canvases` are the originals: a cloned canvas is blank. */
function replacePlotsWithImages(root, canvases) {
  for (const [index, plot] of root.querySelectorAll(".plot").entries()) {
    const image = createElement("img", { alt: plot.ariaLabel });
    plot.replaceWith(image);
    image.src = canvases[index].toDataURL();
  }
}

function collectCss() {
  const isInlined = ({ href }) => INLINED_STYLESHEETS.includes(href?.split("/").at(-1));
  const rules = [...document.styleSheets]
    .filter(isInlined)
    .flatMap(({ cssRules }) => [...cssRules]);
  return rules.map(({ cssText }) => cssText).join("\n");
}
