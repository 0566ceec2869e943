// The first-run guide: add knowledge, try it, and embed the widget.

import { copyText } from "../clipboard.js";
import { createActionButton, showToast } from "./actions.js";
import { getJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import { createElement, createViewHeader, createViewLink, setChildren } from "./components.js";
import { createIcon } from "./icons.js";
import { createTestBox } from "./test-box.js";
import { createDropZone } from "./upload.js";

const DESCRIPTION = "Three steps to a bot that answers your visitors' questions.";
const WIDGET_VARIABLES = "RAPPORT_PUBLIC=true RAPPORT_ALLOWED_ORIGINS=https://your-site.example";

export function createGetStartedView() {
  const panel = new AsyncPanel(async () => renderSteps(await getJson("setup")));
  return [createViewHeader("Get started", DESCRIPTION), panel.element];
}

function renderSteps(setup) {
  const steps = [
    createStep(
      "Add knowledge",
      "The bot answers from your documents, and declines what they don't cover.",
      createDropZone(() => markDone(steps[0])),
    ),
    createStep(
      "Try it",
      [
        "Ask a question to see which source the bot picks, or ",
        createElement("a", { href: "./" }, "open the chat"),
        ".",
      ],
      createTestBox(() => markDone(steps[1])),
    ),
    createStep(
      "Put it on your site",
      "Paste this tag into your pages. It adds a chat button in the corner.",
      createWidgetTag(() => markDone(steps[2])),
      createAccessNote(setup),
    ),
  ];
  if (setup.has_knowledge) markDone(steps[0]);
  if (setup.has_replies) markDone(steps[1]);
  return [
    createElement("ol.steps", steps),
    createElement(
      "p.muted",
      "Once visitors are chatting, ",
      createViewLink("topics", {}, "Topics"),
      " shows what to fix next.",
    ),
  ];
}

const createStep = (title, text, ...content) =>
  createElement(
    "li.card.step",
    createElement("span.step-marker"),
    createElement(
      "div.stack",
      createElement("div", createElement("h2", title), createElement("p.muted", text)),
      content,
    ),
  );

function markDone(step) {
  const label = createElement("span.visually-hidden", "Done");
  setChildren(step.querySelector(".step-marker"), createIcon("check"), label);
}

function createWidgetTag(onCopied) {
  const source = new URL("static/widget.js", location.href);
  const tag = `<script src="${source}" defer></script>`;
  async function copyTag() {
    await copyText(tag);
    showToast("Copied.");
    onCopied();
  }
  const copyButton = createActionButton("Copy tag", copyTag, { class: "primary" });
  return createElement("div.inline-form", createElement("code.snippet", tag), copyButton);
}

function createAccessNote({ is_public: isPublic, allowed_origins: origins }) {
  if (isPublic && origins.length > 0) {
    return createElement("p.hint", `It works on ${origins.join(", ")}.`);
  }
  return createElement(
    "div.callout.warning",
    createElement(
      "p",
      "No site may embed the chat yet. Restart the server with your site's address: ",
      createElement("code", WIDGET_VARIABLES),
    ),
  );
}
