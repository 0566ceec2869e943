// Edits the operator's own interface strings: a new language, or a shipped one reworded.

import { createElement, createField, setChildren } from "./components.js";

const LANGUAGE_NAMES = new Intl.DisplayNames("en", { type: "language" });
const LANGUAGE_TAG_PATTERN = "[a-zA-Z]{2,3}(-[a-zA-Z0-9]{2,8}){0,2}";

export class TranslationEditor {
  #translations;
  #catalogs;
  #currentLanguage;
  #onChange;
  #rows = createElement("div.translation-rows");

  /** `onChange` receives all of the operator's strings, by language and then by English text. */
  constructor({ translations, language }, catalogs, onChange) {
    this.#translations = structuredClone(translations);
    this.#catalogs = catalogs;
    this.#currentLanguage = language === "auto" ? "en" : language;
    this.#onChange = onChange;
    const languageInput = createElement("input", {
      value: this.#currentLanguage,
      required: true,
      pattern: LANGUAGE_TAG_PATTERN,
      size: 8,
    });
    const renderRows = () => {
      const isValid = languageInput.checkValidity();
      setChildren(this.#rows, isValid && this.#createRows(languageInput.value.toLowerCase()));
    };
    languageInput.oninput = renderRows;
    const hint =
      "Type any code, such as nl or pt-br. Once saved, it can be chosen above. " +
      "An empty field keeps the text shown in it.";
    this.element = createElement(
      "details",
      { ontoggle: renderRows },
      createElement("summary", "Add a language, or change the wording"),
      createElement(
        "div.stack",
        createField("Language code", languageInput),
        createElement("p.hint", hint),
        this.#rows,
      ),
    );
  }

  /** Returns `[tag, name]` of each language that has strings, and of the selected one. */
  listLanguages() {
    const tags = Object.keys({ en: {}, ...this.#catalogs.shipped, ...this.#translations });
    return Array.from(new Set([...tags, this.#currentLanguage]), (tag) => [
      tag,
      formatLanguage(tag),
    ]);
  }

  #createRows(language) {
    const shippedStrings = this.#catalogs.shipped[language.split("-")[0]] ?? {};
    return this.#catalogs.source_strings.map((source) => {
      const input = createElement("input", {
        value: this.#translations[language]?.[source] ?? "",
        placeholder: shippedStrings[source] ?? source,
        maxlength: 1000,
        dir: "auto",
        oninput: () => this.#setString(language, source, input.value.trim()),
      });
      return createField(source, input);
    });
  }

  #setString(language, source, text) {
    const strings = (this.#translations[language] ??= {});
    if (text) strings[source] = text;
    else delete strings[source];
    if (Object.keys(strings).length === 0) delete this.#translations[language];
    this.#onChange(this.#translations);
  }
}

function formatLanguage(tag) {
  try {
    return LANGUAGE_NAMES.of(tag);
  } catch {
    return tag; // the server accepts some tags that BCP 47 does not
  }
}
