// How long an error message stays on display.

import { waitUntilReachable } from "./connection.js";
import { ConnectionError } from "./errors.js";
import { sleep } from "./timing.js";

const ERROR_DISPLAY_MS = 12_000;

/** Resolves when `error` is out of date: on the server's recovery, or else after a fixed time. */
export function waitUntilErrorExpires(error) {
  return error instanceof ConnectionError ? waitUntilReachable() : sleep(ERROR_DISPLAY_MS);
}
