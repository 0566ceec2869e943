// Technical terms, each explained in a popover where it appears.

import { getElement } from "../dom.js";
import { createElement } from "./components.js";

const DEFINITIONS = {
  nats: "The unit of drift. At 1 nat, this version is typically 2.7 times as likely as its anchor to write one of its own replies.",
  anchor:
    "The version that training is held close to: the base model, or a version that you fine-tuned yourself.",
  drift:
    "How far a version's wording has moved from its anchor's (the KL divergence). Each round has a budget for it.",
  "kl divergence":
    "How far the wording has moved from the anchor's, in nats. Each round has a budget for it.",
  entropy: "How varied the model's wording is. A fall toward 0 means that it repeats itself.",
  "clip fraction":
    "The share of tokens whose update was cut short, because the model has changed much since they were written.",
  "mean reward": "The average score of the replies in a training step, from -1 to 1.",
  canary:
    "A new version that serves a small share of users until their ratings show that it is no worse.",
  gate: "The checks that a new version must pass before it is served, including one for each of your fixes.",
  round: "One run of training on the new ratings. It ends in a new version, or changes nothing.",
  "control group":
    "Users who keep getting the untrained version, so that learning can be told apart from a change in traffic.",
  "95% interval": "The range that the true value probably lies in. It narrows as ratings come in.",
  confidence: "The bot's own estimate of the probability that a reply is correct.",
  passage: "A section of a document, which the bot can quote or reword.",
  passages: "Sections of a document, which the bot can quote or reword.",
};
const TERM_PATTERN = new RegExp(`\\b(${Object.keys(DEFINITIONS).join("|")})\\b`, "i");

/** Returns `text` as children, in which each term is a button. Not for text that users wrote. */
export const explainTerms = (text) =>
  text.split(TERM_PATTERN).map((part, index) => (index % 2 ? createTermButton(part) : part));

function createTermButton(term) {
  const definition = DEFINITIONS[term.toLowerCase()];
  const attributes = { type: "button", "aria-description": definition, "data-repeatable": true };
  const button = createElement("button.term", attributes, term);
  button.popoverTargetElement = getElement("definition");
  button.onclick = () => (getElement("definition").textContent = definition);
  return button;
}
