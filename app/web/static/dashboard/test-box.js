// Tries a question against the knowledge base, and shows the candidates and the choice among them.

import { postJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import {
  createBadge,
  createElement,
  createMeter,
  formatItemOrigin,
  setChildren,
} from "./components.js";
import { createFixButton } from "./fix-dialog.js";
import { formatPercent } from "./format.js";
import { explainTerms } from "./terms.js";
import { createSourceBadge, createTranscript } from "./transcript.js";

const MAX_CANDIDATES = 5;

/** `onTested`, if given, is called after each result. Test questions are not logged. */
export function createTestBox(onTested) {
  const input = createElement("input", {
    dir: "auto",
    required: true,
    pattern: ".*\\S.*",
    placeholder: "Ask as a visitor would",
    "aria-label": "Test question",
  });
  const output = createElement("div.test-result", { "aria-live": "polite" });
  function testQuestion(event) {
    event.preventDefault();
    const question = input.value.trim();
    const panel = new AsyncPanel(async () => {
      const result = await postJson("knowledge/search", { question });
      onTested?.();
      return renderResult(question, result, () => panel.refresh());
    });
    setChildren(output, panel.element);
  }
  const form = createElement(
    "form.inline-form",
    { onsubmit: testQuestion },
    input,
    createElement("button.primary", "Test"),
  );
  return createElement("div.stack", form, output);
}

function renderResult(question, result, onFixed) {
  const { source, reply, candidates } = result;
  const footer = createElement(
    "div.row",
    createSourceBadge(source),
    createFixButton(() => ({ question }), { class: "link-button", onFixed }),
  );
  const content = source === "generated" ? "(The language model writes this reply.)" : reply;
  const rows = candidates.slice(0, MAX_CANDIDATES).map(createCandidateRow);
  return [
    createTranscript([{ role: "assistant", content, footer }]),
    createElement("p.callout", createElement("span", explainTerms(explainChoice(result)))),
    rows.length > 0 && createElement("ol.list.candidates", { "aria-label": "Candidates" }, rows),
  ];
}

function explainChoice({ source, candidates }) {
  if (source === "small_talk") return "This is small talk, so the knowledge isn't searched.";
  if (candidates.length === 0) return "Nothing in the knowledge base resembles this question.";
  const choice = candidates.find(({ is_chosen: isChosen }) => isChosen);
  if (!choice) {
    return `None was chosen. The best has a confidence of ${formatPercent(candidates[0].score)}, too low to risk a wrong answer.`;
  }
  if (choice.kind === "out_of_scope") return "It matches questions that you marked out of scope.";
  if (choice.score === 1 && Object.keys(choice.features).length === 0)
    return "It is one of this answer's own questions, word for word.";
  const runnerUp = candidates.find((candidate) => candidate !== choice);
  const comparison = runnerUp ? `, against ${formatPercent(runnerUp.score)} for the next` : "";
  return `Chosen with a confidence of ${formatPercent(choice.score)}${comparison}, which makes answering a better bet than declining.`;
}

function createCandidateRow(candidate) {
  const features = Object.entries(candidate.features).map(([name, value]) =>
    createElement(
      "div",
      createElement("dt", name.replaceAll("_", " ")),
      createElement("dd", value.toFixed(2)),
    ),
  );
  return createElement(
    "li",
    createElement(
      "div.list-main",
      createElement(
        "div.row",
        candidate.is_chosen && createBadge("Chosen", "success"),
        createElement("small", { dir: "auto" }, formatItemOrigin(candidate)),
      ),
      candidate.text && createElement("p.clamped", { dir: "auto" }, candidate.text),
      features.length > 0 &&
        createElement(
          "details.features",
          createElement("summary", "What the score is based on"),
          createElement("dl", features),
        ),
    ),
    createElement(
      "div.figure",
      createElement("strong", formatPercent(candidate.score)),
      createMeter(candidate.score, 1, "Confidence"),
    ),
  );
}
