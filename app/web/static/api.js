// The HTTP client. URLs are relative, so that the pages work under any path prefix.

import { reportIfSlow } from "./connection.js";
import { getAdminKey, getChatKey, promptForApiKey } from "./credentials.js";
import { ApiError, ConnectionError } from "./errors.js";

const USER_TIMEOUT_MS = 30_000;
const UNREACHABLE_MESSAGE = "Can't reach the server. Check your connection, and try again.";
const TIMEOUT_MESSAGE = "The server didn't respond in time. Try again.";
const DISCONNECTED_MESSAGE = "The connection broke before the reply was finished.";

let visitor = null;

/** Authenticates with `token` instead of a key. `renewToken` resolves to its replacement. */
export function useVisitorToken(token, renewToken) {
  visitor = { token, renewToken };
}

/** Resolves to the JSON body of a chat route's response, or to null for status 204. */
export async function requestAsUser(method, path, body) {
  const response = await fetchAsUser({ method, path, body, timeoutMs: USER_TIMEOUT_MS });
  return readJson(response);
}

/**
 * As `requestAsUser`, below /v1/admin. Reports and comparisons are slow, so there is no default
 * timeout.
 */
export async function requestAsAdmin(method, path, body, { timeoutMs } = {}) {
  const response = await fetchApi(getAdminKey(), {
    method,
    path: `admin/${path}`,
    body,
    timeoutMs,
  });
  return readJson(response);
}

/** Yields a reply's server-sent events as `{name, data}`, up to and including "done". */
export async function* streamReplyEvents(path, body, signal) {
  const request = { method: "POST", path, body: { ...body, stream: true }, signal };
  const response = await fetchAsUser(request);
  for await (const event of parseServerSentEvents(response.body)) {
    if (event.name === "error") throw createStreamError(event.data.error);
    yield event;
    if (event.name === "done") return;
  }
  throw new ConnectionError(DISCONNECTED_MESSAGE);
}

/** An "error" event has no status of its own. */
function createStreamError(detail) {
  const status = { unavailable: 503, not_found: 404 }[detail.code] ?? 500;
  return new ApiError(status, detail);
}

const fetchAsUser = (request) => (visitor ? fetchAsVisitor(request) : fetchWithApiKey(request));

async function fetchAsVisitor(request) {
  const { token } = visitor;
  try {
    return await fetchApi(token, request);
  } catch (error) {
    if (error.status !== 401) throw error;
    // The token has expired or been revoked. A concurrent request may have renewed it already.
    if (visitor.token === token) visitor.token = await visitor.renewToken();
    return fetchApi(visitor.token, request);
  }
}

async function fetchWithApiKey(request) {
  for (;;) {
    try {
      return await fetchApi(getChatKey(), request);
    } catch (error) {
      const shouldRetry = error.status === 401 && (await promptForApiKey());
      if (!shouldRetry) throw error;
    }
  }
}

async function fetchApi(bearerToken, { method, path, body, signal, timeoutMs }) {
  const headers = {};
  if (bearerToken) headers.Authorization = `Bearer ${bearerToken}`;
  if (body) headers["Content-Type"] = "application/json";
  if (timeoutMs) signal = AbortSignal.timeout(timeoutMs);
  const options = { method, headers, body: JSON.stringify(body), signal };
  const response = await waitForNetwork(fetch(`v1/${path}`, options), UNREACHABLE_MESSAGE);
  if (response.ok) return response;
  // A proxy's error page isn't JSON.
  const errorBody = await response.json().catch(() => null);
  const isAdminRoute = path.startsWith("admin/");
  throw new ApiError(response.status, errorBody?.error, { isAdminRoute });
}

function readJson(response) {
  return response.status === 204 ? null : waitForNetwork(response.json(), UNREACHABLE_MESSAGE);
}

/** Awaits `operation`, and converts its rejection to a `ConnectionError` with `failureMessage`. */
async function waitForNetwork(operation, failureMessage) {
  try {
    return await reportIfSlow(operation);
  } catch (cause) {
    const message = cause.name === "TimeoutError" ? TIMEOUT_MESSAGE : failureMessage;
    throw new ConnectionError(message, { cause });
  }
}

// `EventSource` can neither POST nor send an Authorization header.
async function* parseServerSentEvents(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (;;) {
    const { value: chunk, done } = await waitForNetwork(reader.read(), DISCONNECTED_MESSAGE);
    if (done) return;
    const blocks = (buffer + chunk).split("\n\n");
    buffer = blocks.pop();
    for (const block of blocks) {
      const data = getEventField(block, "data");
      if (data) yield { name: getEventField(block, "event"), data: JSON.parse(data) };
    }
  }
}

const getEventField = (block, name) => block.match(new RegExp(`^${name}: ?(.*)`, "m"))?.[1];
