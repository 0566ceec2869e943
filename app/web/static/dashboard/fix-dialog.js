// The dialog that fixes a kind of question: edit, preview, publish, and undo.

import { suspendClicks } from "../click-guard.js";
import { DisplayError, getErrorMessage } from "../errors.js";
import { sleep } from "../timing.js";
import { createActionButton, showToast } from "./actions.js";
import { deleteResource, postJson } from "./admin-api.js";
import { createElement, setChildren } from "./components.js";
import { EditorDialog } from "./editor-dialog.js";
import { FixForm } from "./fix-form.js";
import { formatCount } from "./format.js";
import { createIcon } from "./icons.js";

const PREVIEW_DEBOUNCE_MS = 500;

/**
 * Resolves, once the dialog has closed, to the published fix, or to null if there is none.
 * `questions` defaults to `[question]`. `kind` is preselected, and so is `suggestion` for a link.
 */
export async function openFixDialog({
  question = "",
  questions = [question],
  answer = "",
  replyId,
  kind = "answer",
  suggestion = null,
}) {
  const dialog = new EditorDialog();
  const form = new FixForm({ questions, answer, replyId, kind, suggestion });
  const preview = new FixPreview(form);
  let fix = null;

  function renderDraft() {
    dialog.renderForm({
      title: "Fix the reply",
      fields: [form.element, preview.examples],
      note: preview.summary,
      saveLabel: "Publish fix",
      async save() {
        const missingInput = form.findMissingInput();
        if (missingInput) throw new DisplayError(missingInput);
        fix = await postJson("fixes", form.getBody());
        renderResult();
      },
    });
  }

  function renderResult() {
    dialog.renderForm({
      title: "The fix is live",
      fields: createResult(fix),
      saveLabel: "Done",
      save: () => dialog.close(),
      cancelLabel: "Undo",
      async cancel() {
        await deleteResource(`fixes/${fix.id}`);
        fix = null;
        renderDraft();
        setChildren(preview.summary, "Undone. The bot replies as it did before.");
      },
    });
  }

  renderDraft();
  preview.refresh();
  await dialog.show();
  return fix;
}

/** `getOptions` resolves to the options of `openFixDialog`. `onFixed` is called after a fix. */
export function createFixButton(getOptions, { label = "Fix", onFixed, ...attributes } = {}) {
  async function fixReply() {
    if (!(await openFixDialog(await getOptions()))) return;
    showToast("Fixed. You can undo it under Topics, Fixes.");
    await onFixed?.();
  }
  return createActionButton(label, fixReply, attributes);
}

class FixPreview {
  summary = createElement("p", { role: "status" });
  examples = createElement("div.form", { tabindex: -1 });
  #form;
  #revision = 0;
  #pendingRequest = null;

  constructor(form) {
    this.#form = form;
    form.element.addEventListener("input", () => this.refresh());
  }

  async refresh() {
    const revision = ++this.#revision;
    const missingInput = this.#form.findMissingInput();
    setChildren(this.summary, missingInput ?? "Counting the logged questions…");
    if (missingInput) setChildren(this.examples);
    await sleep(PREVIEW_DEBOUNCE_MS);
    // One request at a time, since each runs the selector on many questions.
    await this.#pendingRequest;
    const isCurrent = () => revision === this.#revision && this.summary.isConnected;
    if (missingInput || !isCurrent()) return;
    this.#pendingRequest = postJson("fixes/preview", this.#form.getBody()).catch((error) => ({
      error,
    }));
    const result = await this.#pendingRequest;
    if (!isCurrent()) return;
    const caughtText = () => ["Would catch ", createElement("strong", formatCaught(result))];
    setChildren(this.summary, result.error ? getErrorMessage(result.error) : caughtText());
    if (result.error) setChildren(this.examples);
    else this.#renderExamples(result);
  }

  #renderExamples({ examples, near_misses: nearMisses }) {
    const { questions } = this.#form.getBody();
    const isUnlisted = ({ message }) => !questions.includes(message);
    const createAddButton = (message) => {
      const onclick = ({ currentTarget: button }) => {
        button.closest("li").remove();
        this.examples.focus({ preventScroll: true });
        this.#form.addQuestion(message);
      };
      const attributes = { type: "button", "aria-label": `Add: ${message}`, onclick };
      return createElement("button.link-button", attributes, "Add");
    };
    setChildren(
      this.examples,
      createExampleList(examples.filter(isUnlisted), "It would also catch", createAddButton),
      createExampleList(nearMisses.filter(isUnlisted), "Similar, but not caught", createAddButton),
    );
    suspendClicks(this.examples);
  }
}

const formatCaught = ({ caught_count: count, is_lower_bound: isLowerBound }) =>
  `${isLowerBound ? "at least " : ""}${formatCount(count, "logged question")}`;

const createResult = (fix) => [
  createElement(
    "div.callout.success",
    createIcon("check"),
    createElement(
      "p",
      "It catches ",
      createElement("strong", formatCaught(fix)),
      ", and applies from the next request. New versions are tested against it.",
    ),
  ),
  createExampleList(fix.examples, "Among them"),
];

function createExampleList(examples, title, createButton) {
  if (examples.length === 0) return null;
  const items = examples.map(({ message }) =>
    createElement("li", createElement("span", { dir: "auto" }, message), createButton?.(message)),
  );
  return createElement(
    "section.caught-questions",
    createElement("h3", title),
    createElement("ul", items),
  );
}
