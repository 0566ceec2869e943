// The options of `rapport import`, as a form.

import { createElement, createField, createSelect } from "./components.js";
import { createIcon } from "./icons.js";

const DATE_ORDERS = [
  ["", "Detect"],
  ["true", "Day first"],
  ["false", "Month first"],
];
// The importer's advice names the command's flags.
const FIELD_BY_FLAG = [
  [/--column (?:"(\w+)=([^"]*)"|(\w+)=(\S*?)(?=[.,]?(?:\s|$)))/g, formatColumnAdvice],
  [/--scale[= ](\S+?)(?=[.,]?(?:\s|$))/g, "“Rating scale: $1”"],
  [/--column\b/g, "the named columns"],
  [/--day-first/g, "“Dates: Day first”"],
  [/--month-first/g, "“Dates: Month first”"],
  [/--skip-bad-rows/g, "“Skip invalid rows”"],
];

function formatColumnAdvice(_, quotedRole, quotedName, role, name) {
  return `“Column for ${quotedRole ?? role}: ${quotedName || name || "(empty)"}”`;
}

/** Returns `message` with each command-line flag replaced by the name of its form field. */
export const replaceFlagsWithFields = (message) =>
  FIELD_BY_FLAG.reduce((text, [pattern, field]) => text.replace(pattern, field), message);

/** `onChange` is called on every edit. */
export function createImportOptions(columnRoles, { onChange, onSubmit }) {
  const scale = createElement("input", { name: "scale", placeholder: "Detect", size: 8 });
  const dateOrder = createSelect("day_first", DATE_ORDERS);
  const skipBadRows = createElement("input", { type: "checkbox" });
  const columnList = createElement("div.stack");

  function addColumnRow() {
    const role = createSelect(
      "role",
      columnRoles.map((name) => [name, name]),
    );
    const name = createElement("input", { name: "column_name", placeholder: "None" });
    const removeButton = createElement(
      "button",
      { type: "button", "aria-label": "Remove this column" },
      createIcon("close"),
    );
    const row = createElement(
      "div.filters",
      createField("Column for", role),
      createField("Name in the file", name),
      removeButton,
    );
    removeButton.onclick = () => {
      row.remove();
      addButton.focus();
      onChange();
    };
    const usedRoles = [...columnList.querySelectorAll("select")].map(({ value }) => value);
    role.value = ["prompt", "response", "score", ...columnRoles].find(
      (candidate) => !usedRoles.includes(candidate),
    );
    columnList.append(row);
    role.focus();
    onChange();
  }

  const addButton = createElement(
    "button.link-button",
    { type: "button", onclick: addColumnRow },
    "Name a column",
  );
  const form = createElement(
    "form.stack",
    { oninput: onChange },
    createElement(
      "div.filters",
      createField("Rating scale", scale),
      createField("Dates", dateOrder),
    ),
    createElement("p.hint", "A scale is the worst and the best rating, such as 1:5."),
    columnList,
    addButton,
    createElement("label.checkbox", skipBadRows, "Skip invalid rows"),
    createElement("div.row", createElement("button", "Preview again")),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };

  function createFormData(file) {
    const body = new FormData();
    if (scale.value.trim()) body.append("scale", scale.value);
    if (dateOrder.value) body.append("day_first", dateOrder.value);
    body.append("skip_bad_rows", skipBadRows.checked);
    for (const row of columnList.children) {
      const [role, name] = row.querySelectorAll("select, input");
      body.append("column", `${role.value}=${name.value}`);
    }
    body.append("file", file);
    return body;
  }

  const summary = createElement("summary", "Options");
  return { element: createElement("details.import-options", summary, form), createFormData };
}
