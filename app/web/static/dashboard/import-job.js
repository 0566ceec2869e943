// The card of one file, from its preview to its import.

import { DisplayError, getErrorMessage } from "../errors.js";
import { createElement, setChildren } from "./components.js";
import { createIcon } from "./icons.js";
import { createImportOptions, replaceFlagsWithFields } from "./import-options.js";
import { createRecordList, createReportNotes, formatRecordCounts } from "./import-report.js";
import { postWithProgress, renderProgress } from "./progress-request.js";

const INTERRUPTED_PREVIEW = "The upload was interrupted. If the file has changed, choose it again.";
const INTERRUPTED_IMPORT = "The connection was lost. If the import finishes, it is listed below.";

export class ImportJob {
  isBusy = false;
  #file;
  #options;
  #onFinished;
  #heading;
  #status = createElement("div.stack.import-status", { role: "status" });
  #progress = createElement("div.stack");
  #records = createElement("div.stack");
  #controls = createElement("fieldset.stack");
  #importButton = createElement("button.primary", { onclick: () => this.#importFile() }, "Import");

  /** `limits` is the response of `imports/limits`. `onFinished` follows each attempt to import. */
  constructor(file, limits, onFinished) {
    this.#file = file;
    this.#onFinished = onFinished;
    this.#heading = createElement("h2", { dir: "auto", tabindex: -1 }, file.name);
    this.#options = createImportOptions(limits.column_roles, {
      onChange: () => (this.#importButton.disabled = true), // until these options are previewed
      onSubmit: () => this.#previewFile(),
    });
    const cancelButton = createElement("button", { onclick: () => this.element.remove() }, "Cancel");
    const buttons = createElement("div.row.card-footer", this.#importButton, cancelButton);
    setChildren(this.#controls, this.#options.element, buttons);
    this.element = createElement(
      "section.card.import-job",
      this.#heading,
      this.#progress,
      this.#status,
      this.#records,
      this.#controls,
    );
    if (file.size > limits.max_file_bytes) {
      const limit = `${limits.max_file_bytes >> 20} MiB`;
      const advice = "Compress it with gzip, split it, or run “rapport import” on the server.";
      this.#showError(new DisplayError(`The file is over the limit of ${limit}. ${advice}`));
      this.#controls.remove();
    } else {
      this.#previewFile();
    }
  }

  async #previewFile() {
    this.#importButton.disabled = true;
    setChildren(this.#records);
    const preview = await this.#postFile("imports/preview", INTERRUPTED_PREVIEW);
    if (!preview) return;
    const counts = formatRecordCounts(preview.read_counts);
    const text = `It holds ${counts || "no records"}. Nothing is stored yet.`;
    setChildren(this.#status, createElement("p", text), createReportNotes(preview));
    if (preview.records.length > 0) {
      const title = createElement("h3", "The first records, as they were understood");
      setChildren(this.#records, title, createRecordList(preview.records));
    }
    this.#importButton.disabled = !counts;
  }

  async #importFile() {
    setChildren(this.#records);
    const result = await this.#postFile("imports", INTERRUPTED_IMPORT);
    this.#onFinished();
    if (!result) return;
    const { rating, demonstration } = result.added_counts;
    const counts = formatRecordCounts(result.added_counts);
    const text = counts
      ? `Imported ${counts}.${rating || demonstration ? " The next round trains on them." : ""}`
      : "Nothing was new: all of this file is stored already.";
    const callout = createElement("p.callout.success", createIcon("check"), text);
    setChildren(this.#status, callout, createReportNotes(result));
    this.#controls.remove();
  }

  /** Resolves to the response, or shows the error and resolves to null. */
  async #postFile(path, interruptedMessage) {
    const elements = {
      stateText: createElement("span", "Uploading…"),
      progressBar: createElement("progress", { "aria-label": "Progress" }),
    };
    if (this.#controls.contains(document.activeElement)) this.#heading.focus();
    this.#setBusy(true);
    setChildren(this.#status);
    setChildren(this.#progress, createElement("div.progress", Object.values(elements)));
    try {
      return await postWithProgress(path, this.#options.createFormData(this.#file), {
        onUpload: (fraction) => renderProgress(elements, "Uploading", fraction),
        onProgress: ({ stage, fraction }) => renderProgress(elements, stage, fraction || null),
        interruptedMessage,
      });
    } catch (error) {
      this.#showError(error);
      return null;
    } finally {
      setChildren(this.#progress);
      this.#setBusy(false);
    }
  }

  #setBusy(isBusy) {
    this.isBusy = isBusy;
    this.#controls.disabled = isBusy;
  }

  #showError(error) {
    const message = replaceFlagsWithFields(getErrorMessage(error));
    setChildren(this.#status, createElement("p.callout.danger", message));
    if (error.code === "import_needs_options") this.#options.element.open = true;
  }
}
