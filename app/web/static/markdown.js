// Renders a reply's Markdown. This is the only module that converts text to markup.

import { bindCopyButton } from "./clipboard.js";
import { cloneTemplate } from "./dom.js";
import DOMPurify from "./vendor/dompurify-3.5.3/purify.es.mjs";
import hljs from "./vendor/highlight.js-11.13.0/highlight.min.js";
import { Marked } from "./vendor/marked-18.4.5/marked.esm.js";

const marked = new Marked({
  breaks: true,
  // With their tokenizers disabled, HTML and link definitions render as text. Markdown would hide a
  // definition, and a rater must see the whole reply.
  tokenizer: { html() {}, tag() {}, def() {} },
  renderer: {
    // Rendered as a link: an image's URL could exfiltrate the conversation on load.
    image(token) {
      const tokens = token.text ? token.tokens : [{ type: "text", text: "image" }];
      return this.link({ ...token, tokens });
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const TAG_NAMES = `a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong
  table tbody td th thead tr ul`;
const SANITIZER_CONFIG = {
  ALLOWED_TAGS: TAG_NAMES.split(/\s+/),
  ALLOWED_ATTR: ["align", "class", "href", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  ALLOW_ARIA_ATTR: false,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};

const sanitizeHtml = (html) => DOMPurify.sanitize(html, SANITIZER_CONFIG);

/** Renders streamed text incrementally. Unchanged blocks keep their DOM nodes and selection. */
export class MarkdownView {
  #element;
  #blocks = [];

  constructor(element) {
    this.#element = element;
  }

  render(text) {
    const blocks = parseBlocks(text).map((html, index) => {
      const oldBlock = this.#blocks[index];
      if (oldBlock?.html === html) return oldBlock;
      const element = createBlock(html);
      if (oldBlock) oldBlock.element.replaceWith(element);
      else this.#element.append(element);
      return { html, element };
    });
    for (const { element } of this.#blocks.slice(blocks.length)) element.remove();
    this.#blocks = blocks;
  }
}

/** Returns the HTML of each top-level block of `text`. */
function parseBlocks(text) {
  try {
    const tokens = marked.lexer(text).filter(({ type }) => type !== "space");
    return tokens.map((token) => marked.parser([token]));
  } catch {
    // Thousands of nested ">" overflow the parser's stack.
    return [marked.parser([{ type: "code", text }])];
  }
}

function createBlock(html) {
  const element = document.createElement("div");
  element.dir = "auto"; // a reply can mix paragraphs of both directions
  element.append(sanitizeHtml(html));
  for (const link of element.querySelectorAll("a[href]")) {
    link.target = "_blank";
    link.rel = "noopener noreferrer nofollow";
    link.title = link.href;
  }
  // These scroll horizontally, so keyboard users must be able to focus them.
  for (const scrollable of element.querySelectorAll("pre, table")) scrollable.tabIndex = 0;
  for (const pre of element.querySelectorAll("pre")) decorateCodeBlock(pre);
  return element;
}

function decorateCodeBlock(pre) {
  const code = pre.firstElementChild;
  const text = code.textContent.replace(/\n$/, "");
  const language = code.className.replace(/^language-/, "");
  if (hljs.getLanguage(language)) {
    const highlightedHtml = hljs.highlight(text, { language }).value;
    code.replaceChildren(sanitizeHtml(highlightedHtml));
  }
  const figure = cloneTemplate("code");
  figure.querySelector("span").textContent = language;
  bindCopyButton(figure.querySelector("button"), text);
  pre.replaceWith(figure);
  figure.append(pre);
}
