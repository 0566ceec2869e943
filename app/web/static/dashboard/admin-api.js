// Admin API requests. A 401 on any of them fires "adminkeyrejected", which signs the page out.

import { requestAsAdmin } from "../api.js";
import { getAdminKey } from "../credentials.js";

/** Returns `params`, an object or a list of pairs, as a query string without its empty values. */
export function toQueryString(params) {
  const nonEmptyParams = [...new URLSearchParams(params)].filter(([, value]) => value !== "");
  return String(new URLSearchParams(nonEmptyParams));
}

export const getJson = (path, params = {}, options = {}) =>
  sendRequest("GET", `${path}?${toQueryString(params)}`, undefined, options);

export const postJson = (path, body) => sendRequest("POST", path, body);

export const patchJson = (path, body) => sendRequest("PATCH", path, body);

export const putJson = (path, body) => sendRequest("PUT", path, body);

export const deleteResource = (path) => sendRequest("DELETE", path);

async function sendRequest(method, path, body, options) {
  const keyAtRequest = getAdminKey();
  try {
    return await requestAsAdmin(method, path, body, options);
  } catch (error) {
    const isCurrentKeyRejected = error.status === 401 && keyAtRequest === getAdminKey();
    if (isCurrentKeyRejected) dispatchEvent(new Event("adminkeyrejected"));
    throw error;
  }
}
