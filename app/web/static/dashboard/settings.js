// The settings that change without a restart.

import { DisplayError } from "../errors.js";
import { createActionButton, showToast } from "./actions.js";
import { getJson, patchJson } from "./admin-api.js";
import { AsyncPanel } from "./async-panel.js";
import {
  createCard,
  createElement,
  createField,
  createSelect,
  createViewHeader,
} from "./components.js";
import { TranslationEditor } from "./translation-editor.js";

const DESCRIPTION = "Changes apply from the next message or page load, with no restart.";
const DEFAULT_COLOR = "#0f735d";
const DEFAULT_LOGO_URL = "static/icon.svg";
const MAX_LOGO_BYTES = 1_500_000; // in base64 it must fit the body limit of 2 MiB

export function createSettingsView() {
  const panel = new AsyncPanel(async () => {
    const [settings, catalogs] = await Promise.all([
      getJson("settings"),
      getJson("settings/translations"),
    ]);
    return new SettingsForm(settings, catalogs, () => panel.refresh()).element;
  });
  return [createViewHeader("Settings", DESCRIPTION), panel.element];
}

class SettingsForm {
  #settings;
  #translationEditor;
  // Only edited fields are sent, so that a save doesn't undo another admin's change to the rest.
  #changes = {};
  #unsavedNote = createElement("span.hint", { role: "status" });

  constructor(settings, catalogs, reload) {
    this.#settings = settings;
    this.#translationEditor = new TranslationEditor(settings, catalogs, (translations) =>
      this.#recordChange("translations", translations),
    );
    const saveChanges = async () => {
      await patchJson("settings", await encodeLogo(this.#changes));
      await reload();
      showToast("Saved.");
    };
    const saveButton = createActionButton("Save", saveChanges, { class: "primary" });
    const onsubmit = (event) => event.preventDefault();
    this.element = createElement(
      "form.stack.settings",
      { onsubmit },
      createCard("Appearance", this.#createAppearanceFields()),
      createCard("Replies", this.#createReplyFields()),
      createCard("Handoff", this.#createHandoffFields()),
      createCard("Language", this.#createLanguageFields()),
      createElement("div.row.save-bar", saveButton, this.#unsavedNote),
    );
  }

  #recordChange(name, value) {
    this.#changes[name] = value;
    this.#unsavedNote.textContent = "Unsaved changes";
  }

  #createAppearanceFields() {
    const { suggested_questions: questions } = this.#settings;
    const questionsInput = createElement(
      "textarea",
      { rows: 3, dir: "auto" },
      questions.join("\n"),
    );
    const readQuestions = () => questionsInput.value.split("\n").filter((line) => line.trim());
    return [
      createElement("p.hint", "Anyone who can reach the server can see these, without a key."),
      this.#createTextSetting("bot_name", "Name", "input", { maxlength: 60 }),
      this.#createTextSetting("greeting", "Greeting", "textarea", {
        rows: 2,
        maxlength: 1000,
        placeholder: "How can I help?",
      }),
      this.#createSetting(
        "suggested_questions",
        createField("Suggested questions", questionsInput),
        {
          hint: "One per line, up to 8.",
          readValue: readQuestions,
        },
      ),
      createElement("div.two-columns", this.#createColorSetting(), this.#createLogoSetting()),
    ];
  }

  #createReplyFields() {
    return [
      this.#createTextSetting(
        "system_prompt",
        "System prompt",
        "textarea",
        { rows: 4 },
        {
          hint: "Instructions for the model. Clear it to restore the default.",
        },
      ),
      this.#createTextSetting(
        "fallback_reply",
        "Fallback reply",
        "textarea",
        { rows: 2 },
        {
          hint: "What the bot says when it has no answer. Clear it to restore the default.",
        },
      ),
    ];
  }

  #createHandoffFields() {
    const { handoff_enabled: checked, webhook_secret: secret } = this.#settings;
    const checkbox = createElement("input", { type: "checkbox", checked });
    const label = createElement("label.checkbox", checkbox, "Offer visitors a person");
    const secretDetails = createElement(
      "details.hint",
      createElement("summary", "The webhook is on. Show its signing secret"),
      createElement("code", secret),
    );
    const webhookHint = "To be notified in Slack or elsewhere, set RAPPORT_HANDOFF_WEBHOOK_URL.";
    return [
      this.#createSetting("handoff_enabled", label, {
        hint: "After a fallback, a thumb down, or a request for one. Answer them under Handoffs.",
        readValue: () => checkbox.checked,
      }),
      secret ? secretDetails : createElement("p.hint", webhookHint),
    ];
  }

  #createLanguageFields() {
    const select = createSelect("language", [
      ["auto", "The visitor's browser language"],
      ...this.#translationEditor.listLanguages(),
    ]);
    select.value = this.#settings.language;
    return [
      this.#createSetting("language", createField("Interface language", select), {
        hint: "Of the chat's buttons and notices. It doesn't translate replies.",
        readValue: () => select.value,
      }),
      this.#createSetting("translations", this.#translationEditor.element),
    ];
  }

  #createColorSetting() {
    const value = this.#settings.accent_color ?? DEFAULT_COLOR;
    const input = createElement("input", { type: "color", value, "aria-label": "Color" });
    const resetColor = () => {
      input.value = DEFAULT_COLOR;
      this.#recordChange("accent_color", null);
    };
    const resetButton = createElement(
      "button",
      { type: "button", onclick: resetColor },
      "Reset color",
    );
    const content = [createElement("small", "Color"), createElement("div.row", input, resetButton)];
    return this.#createSetting("accent_color", content, {
      hint: "Darkened or lightened where text would be hard to read.",
      readValue: () => input.value,
    });
  }

  #createLogoSetting() {
    const src = this.#settings.logo_url ?? DEFAULT_LOGO_URL;
    const preview = createElement("img.logo-preview", { src, alt: "The saved logo" });
    const fileName = createElement("small");
    const input = createElement("input", {
      type: "file",
      accept: "image/png,image/jpeg,image/webp,image/gif",
      hidden: true,
    });
    input.onchange = () => {
      fileName.textContent = input.files[0]?.name ?? "";
      if (input.files[0]) this.#recordChange("logo", input.files[0]);
    };
    const removeLogo = () => {
      input.value = "";
      fileName.textContent = "";
      preview.src = DEFAULT_LOGO_URL;
      this.#recordChange("logo", null);
    };
    const row = createElement(
      "div.row",
      preview,
      createElement("button", { type: "button", onclick: () => input.click() }, "Choose a logo"),
      createElement("button", { type: "button", onclick: removeLogo }, "Remove"),
      fileName,
      input,
    );
    return this.#createSetting("logo", [createElement("small", "Logo"), row], {
      hint: "PNG, JPEG, WebP or GIF, up to 1.5 MB. A square one fits best.",
    });
  }

  /** Blank text restores the default. */
  #createTextSetting(name, label, tag, attributes, options) {
    const control = createElement(tag, { dir: "auto", ...attributes });
    control.value = this.#settings[name] ?? "";
    const readValue = () => control.value.trim() || null;
    return this.#createSetting(name, createField(label, control), { readValue, ...options });
  }

  /** Disables the controls in `content` if a variable overrides the setting `name`. */
  #createSetting(name, content, { hint, readValue } = {}) {
    const variable = this.#settings.variables[name];
    const note = variable
      ? ["Set by ", createElement("code", variable), ". Unset it and restart to edit this here."]
      : hint;
    const attributes = {
      disabled: Boolean(variable),
      oninput: () => readValue && this.#recordChange(name, readValue()),
    };
    return createElement("fieldset", attributes, content, note && createElement("p.hint", note));
  }
}

/** Resolves to `changes` with its `logo` file in base64. */
async function encodeLogo(changes) {
  if (!changes.logo) return changes;
  if (changes.logo.size > MAX_LOGO_BYTES) throw new DisplayError("The logo is larger than 1.5 MB.");
  return { ...changes, logo: (await changes.logo.bytes()).toBase64() };
}
