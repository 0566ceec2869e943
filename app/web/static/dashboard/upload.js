// Adds documents by drag and drop or from a file chooser, one at a time, with progress.

import { getErrorMessage } from "../errors.js";
import { createElement } from "./components.js";
import { createFileInput } from "./drop-zone.js";
import { formatItemCount } from "./format.js";
import { postWithProgress, renderProgress } from "./progress-request.js";

const FORMATS_HINT = "PDF, Word, Markdown, HTML or text, or a sheet of questions and answers";
const OUTCOME_LABELS = { added: "Added", updated: "Updated", unchanged: "Unchanged" };

// Shared by all views, so that uploads continue, and stay visible, across navigation.
const uploadList = createElement("ul.uploads", { "aria-label": "Uploads", "aria-live": "polite" });
let uploadQueue = Promise.resolve();
let pendingCount = 0;
let onDocumentAdded = null;

addEventListener("beforeunload", (event) => pendingCount > 0 && event.preventDefault());

/** Calls `onAdded` after each upload, until another drop zone is created. */
export function createDropZone(onAdded) {
  onDocumentAdded = onAdded;
  if (pendingCount === 0) uploadList.replaceChildren();
  const zone = createFileInput({
    title: "Drop files here, or choose files",
    hint: FORMATS_HINT,
    multiple: true,
    onFiles: enqueueFiles,
  });
  return createElement("div.stack", zone, uploadList);
}

function enqueueFiles(files) {
  for (const file of files) {
    const progressBar = createElement("progress", { value: 0, "aria-label": file.name });
    const stateText = createElement("small", "Waiting");
    const name = createElement("span", { dir: "auto" }, file.name);
    const row = createElement("li", { "aria-busy": "true" }, name, stateText, progressBar);
    uploadList.append(row);
    pendingCount += 1;
    uploadQueue = uploadQueue.then(() => uploadFile(file, { row, stateText, progressBar }));
  }
}

async function uploadFile(file, { row, stateText, progressBar }) {
  const showProgress = (...state) => renderProgress({ stateText, progressBar }, ...state);
  try {
    const added = await postDocument(file, showProgress);
    stateText.textContent = `${OUTCOME_LABELS[added.outcome]}: ${formatItemCount(added)}`;
    stateText.className = "success-text";
    onDocumentAdded();
  } catch (error) {
    stateText.textContent = getErrorMessage(error);
    stateText.className = "error-text";
  }
  progressBar.remove();
  row.ariaBusy = null;
  pendingCount -= 1;
}

function postDocument(file, showProgress) {
  const body = new FormData();
  body.append("file", file);
  return postWithProgress("documents", body, {
    onUpload: (fraction) =>
      fraction < 1 ? showProgress("Uploading", fraction) : showProgress("Reading", null),
    onProgress: ({ fraction }) => showProgress("Indexing", fraction),
    interruptedMessage: "The upload was interrupted. If this is a folder, add its files.",
  });
}
