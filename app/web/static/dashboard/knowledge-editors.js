// The dialogs that edit an approved answer or a passage. Each resolves to whether it saved.

import { DisplayError } from "../errors.js";
import { showToast } from "./actions.js";
import { patchJson, postJson } from "./admin-api.js";
import { createElement, createField } from "./components.js";
import { EditorDialog } from "./editor-dialog.js";
import { QuestionList } from "./question-list.js";

const QUESTIONS_HINT = "A few different wordings help the bot to recognize the question.";

/** Without `answer`, adds one. */
export function editAnswer(answer) {
  const textInput = createTextInput(answer?.answer ?? "", 6);
  const questionList = new QuestionList(answer?.questions ?? [], QUESTIONS_HINT);
  return showEditor({
    title: answer ? "Edit the answer" : "New answer",
    fields: [questionList.element, createField("Answer", textInput)],
    isFromFile: Boolean(answer?.document),
    sendRequest() {
      const body = { answer: getText(textInput), questions: questionList.getQuestions() };
      if (body.questions.length === 0) throw new DisplayError("Add at least one question.");
      return answer ? patchJson(`answers/${answer.id}`, body) : postJson("answers", body);
    },
  });
}

export function editPassage({ id, text }) {
  const textInput = createTextInput(text, 12);
  return showEditor({
    title: "Edit the passage",
    fields: createField("Text", textInput),
    isFromFile: true,
    sendRequest: () => patchJson(`passages/${id}`, { text: getText(textInput) }),
  });
}

const createTextInput = (text, rows) => createElement("textarea", { rows, dir: "auto" }, text);

function getText(textInput) {
  const text = textInput.value.trim();
  if (!text) throw new DisplayError("The text can't be empty.");
  return text;
}

async function showEditor({ title, fields, isFromFile, sendRequest }) {
  const dialog = new EditorDialog();
  let isSaved = false;
  dialog.renderForm({
    title,
    fields: createElement("div.form", fields),
    note: isFromFile && "This edit lasts until the file is added again.",
    saveLabel: "Save",
    async save() {
      await sendRequest();
      isSaved = true;
      dialog.close();
    },
  });
  await dialog.show();
  if (isSaved) showToast("Saved. It applies from the next request.");
  return isSaved;
}
