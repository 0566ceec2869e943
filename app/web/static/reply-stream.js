// One streamed reply, which can be stopped at any time.

import { streamReplyEvents } from "./api.js";

const START_EVENT_TIMEOUT_MS = 60_000;

export class ReplyStream {
  /** The "start" event's `id`, `conversation_id` and `version`, once it has arrived. */
  metadata = null;
  isStopped = false;
  /** Resolves when the request has ended, which after `stop` can be later than `result`. */
  closed;
  #outcome = Promise.withResolvers();
  #abortController = new AbortController();

  constructor(path, body, { onStart, onText }) {
    const consumption = this.#consumeEvents(path, body, onStart, onText);
    this.closed = consumption.then(this.#outcome.resolve, this.#outcome.reject);
  }

  /** Resolves to the complete reply, or to null as soon as it is stopped. Rejects on a failure. */
  get result() {
    return this.#outcome.promise;
  }

  stop() {
    this.isStopped = true;
    this.#outcome.resolve(null);
    // Without the "start" event's ids, there is no way to check whether the server stored the turn.
    const abortDelayMs = this.metadata ? 0 : START_EVENT_TIMEOUT_MS;
    setTimeout(() => this.#abortController.abort(), abortDelayMs);
  }

  async #consumeEvents(path, body, onStart, onText) {
    for await (const { name, data } of streamReplyEvents(
      path,
      body,
      this.#abortController.signal,
    )) {
      if (name === "start") this.metadata = data;
      if (this.isStopped) break;
      if (name === "start") onStart?.(data);
      if (name === "delta") onText(data.delta);
      if (name === "done") return data;
    }
    this.#abortController.abort();
    return null;
  }
}
