// Error messages for display. The API's own messages name fields and headers, so they are logged to
// the console and replaced here by status, code and param.

import { translate } from "./page-config.js";

const MESSAGES_BY_CODE = {
  stale_rating: "This rating was changed in another tab. Check it, and try again.",
  stale_conversation: "This conversation was changed in another tab. Check it, and try again.",
  stale_version: "Another version went live in the meantime, so nothing was rolled back.",
  invalid_visitor_token: "This chat has been signed out. Reload the page to continue.",
  handoff_disabled: "No person is available here at the moment.",
  handoff_limit_exceeded: "You have asked for a person too often. Try again later.",
  context_length_exceeded: "That message is too long. Shorten it, and send it again.",
};

const MESSAGES_BY_STATUS_AND_PARAM = {
  "400 message": "That message can't be sent. It may be too long.",
  "400 comment": "That comment can't be saved. It may be too long.",
  "400 correction": "That reply can't be saved. It may be too long.",
  "400 logo": "The logo must be a PNG, JPEG, WebP or GIF file of up to 4096 × 4096 pixels.",
  "400 suggested_questions": "Enter at most 8 suggested questions.",
  "400 system_prompt": "The system prompt is too long for this model. Shorten it.",
  "400 translations": "A translation must keep the {placeholders} of its English text.",
  "400 until": "The period ends before it starts. Choose other dates.",
  "400 version": "The version must be a whole number, 0 or more.",
  "400 versions": "Choose two different versions.",
  "403 user": "Your ratings aren't accepted on this server.",
  "404 conversation_id": "This conversation no longer exists.",
  "404 reply_id": "This reply no longer exists.",
  "404 id": "That item has been changed or deleted in the meantime.",
  "404 version": "That version no longer exists.",
  "409 conversation_id": "This conversation is still being answered. Try again in a moment.",
  "409 user": "Your data is being erased. Try again in a moment.",
};

const MESSAGES_BY_STATUS = {
  400: "The server couldn't use that input. Check it, and try again.",
  401: "This server needs an API key.",
  403: "This server isn't open to you. Ask its operator for access.",
  404: "That no longer exists. Reload the page.",
  408: "The request took too long to send. Try again.",
  409: "That has changed in the meantime. Reload the page, and try again.",
  413: "That text is too long. Shorten it, and try again.",
  429: "The server is busy. Try again in a moment.",
  503: "The server is unavailable. Try again in a moment.",
};

// On admin routes these carry a cause that only the server knows, worded for the operator.
const OPERATOR_MESSAGE_STATUSES = [409, 503];

/** An error whose `message` is written for display. */
export class DisplayError extends Error {
  /** Whether the same request may succeed later. */
  isRetryable = false;
}

/** The server couldn't be reached, timed out, or closed the connection early. */
export class ConnectionError extends DisplayError {
  isRetryable = true;
}

/**
 * The server answered with an error. `detail` is the `error` object of its body, if there is one.
 */
export class ApiError extends DisplayError {
  constructor(status, detail, { isAdminRoute = false } = {}) {
    super(getApiErrorMessage(status, detail ?? {}, isAdminRoute));
    this.status = status;
    this.code = detail?.code;
    this.isRetryable = status === 408 || status === 429 || status >= 500;
    if (detail) console.warn(`API error ${status}: ${detail.message}`);
  }
}

/** Returns the text to display for any thrown value. */
export function getErrorMessage(error) {
  if (error instanceof DisplayError) return translate(error.message);
  console.error(error);
  return translate("Something went wrong. Reload the page, and try again.");
}

function getApiErrorMessage(status, { code, param, message }, isAdminRoute) {
  const specificMessage =
    MESSAGES_BY_CODE[code] ?? MESSAGES_BY_STATUS_AND_PARAM[`${status} ${param}`];
  if (specificMessage) return specificMessage;
  if (isAdminRoute && message && OPERATOR_MESSAGE_STATUSES.includes(status)) return message;
  return (
    MESSAGES_BY_STATUS[status] ??
    translate("The server failed with error {status}. Try again.", { status })
  );
}
