// A file input that also accepts files by drag and drop.

import { createElement } from "./components.js";
import { createIcon } from "./icons.js";

// A file that misses the drop zone would replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}

/** Calls `onFiles` with an array. A drop can hold several files even without `multiple`. */
export function createFileInput({ title, hint, multiple, onFiles }) {
  const input = createElement("input.visually-hidden", { type: "file", multiple });
  input.onchange = () => {
    onFiles([...input.files]);
    input.value = ""; // so that choosing the same file again fires "change"
  };
  const zone = createElement(
    "label.drop-zone",
    input,
    createIcon("upload"),
    createElement("div", createElement("strong", title), createElement("small", hint)),
  );
  zone.ondragover = () => zone.classList.add("dragging");
  zone.ondragleave = () => zone.classList.remove("dragging");
  zone.ondrop = ({ dataTransfer }) => {
    zone.classList.remove("dragging");
    onFiles([...dataTransfer.files]);
  };
  return zone;
}
