// A POST to an admin route that streams its progress, and the elements that show it.

import { getAdminKey } from "../credentials.js";
import { ApiError, ConnectionError, DisplayError } from "../errors.js";
import { formatPercent } from "./format.js";

// The server's message for these says what is wrong with the file.
const FILE_ERROR_STATUSES = [400, 413];

/** Shows `stage` in `stateText`. A null `fraction` makes `progressBar` indeterminate. */
export function renderProgress({ stateText, progressBar }, stage, fraction) {
  if (fraction === null) progressBar.removeAttribute("value");
  else progressBar.value = fraction;
  stateText.textContent = fraction === null ? `${stage}…` : `${stage}, ${formatPercent(fraction)}`;
}

/**
 * Resolves to the data of the `done` event. Calls `onUpload(fraction)` while `body` is sent, and
 * `onProgress({stage, fraction})` after it.
 *
 * Uses XMLHttpRequest, since `fetch` doesn't report the progress of a request's body.
 */
export async function postWithProgress(path, body, { onUpload, onProgress, interruptedMessage }) {
  const request = new XMLHttpRequest();
  request.open("POST", `v1/admin/${path}?stream=true`);
  request.setRequestHeader("Authorization", `Bearer ${getAdminKey()}`);
  request.upload.onprogress = ({ loaded, total }) => onUpload(loaded / total);
  request.upload.onload = () => onUpload(1);
  request.onprogress = () => {
    const { name, data } = parseLastEvent(request.responseText);
    if (name === "progress") onProgress(data);
  };
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(body);
  });

  if (request.status >= 400) throw createResponseError(request);
  const { name, data } = parseLastEvent(request.responseText);
  if (name === "done") return data;
  if (name === "error") throw createDisplayError(data.error);
  throw new ConnectionError(interruptedMessage);
}

function parseLastEvent(responseText) {
  const [, name, json] = [...responseText.matchAll(/^event: (.*)\ndata: (.*)\n/gm)].at(-1) ?? [];
  return { name, data: json && JSON.parse(json) };
}

function createResponseError(request) {
  // A proxy's error page isn't JSON.
  const isJson = request.getResponseHeader("Content-Type") === "application/json";
  const detail = isJson ? JSON.parse(request.responseText).error : undefined;
  if (FILE_ERROR_STATUSES.includes(request.status)) {
    return createDisplayError(detail ?? { message: "The file is too large." });
  }
  return new ApiError(request.status, detail, { isAdminRoute: true });
}

const createDisplayError = ({ message, code, param }) =>
  Object.assign(new DisplayError(message.replace(/^(file|scale): /, "")), { code, param });
