// Calls the broker's HTTP API.

import { t } from "./i18n.js";

const TIMEOUT_MS = 20_000;

/** Fires `reachable` or `unreachable` after each request, and `refused` after a 401. */
export const broker = new EventTarget();

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {string} reason @param {Table} [body] */
  constructor(status, reason, body = {}) {
    super(reason);
    this.status = status;
    this.body = body;
  }
}

/** @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** A relative address, so that the console also works under a proxy's prefix. @param {string[]} path @param {Query} [query] */
export const address = (path, query = {}) => `api/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

/** @param {string} method @param {string[]} path @param {Query} query @param {unknown} [body] */
async function request(method, path, query, body) {
  // A browser resolves these even when they are percent-encoded, and would act on another object.
  if (path.some((name) => name === "." || name === "..")) {
    throw new ApiError(400, t("A browser cannot address a name that is just one or two dots."));
  }
  let response;
  let text;
  try {
    response = await fetch(address(path, query), {
      method,
      headers: { "X-Requested-With": "console", "Content-Type": "application/json" },
      body: JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch {
    broker.dispatchEvent(new Event("unreachable"));
    throw new ApiError(0, t("The broker did not answer."));
  }
  broker.dispatchEvent(new Event("reachable"));
  const answer = text && response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : undefined;
  if (response.ok) return answer;
  if (response.status === 401 && !["whoami", "login"].includes(path[0])) broker.dispatchEvent(new Event("refused"));
  throw new ApiError(response.status, answer?.reason ?? `HTTP ${response.status}`, answer);
}

/** @param {string[]} path @param {Query} [query] */
export const get = (path, query = {}) => request("GET", path, query);
/** @param {string[]} path @param {unknown} [body] */
export const put = (path, body) => request("PUT", path, {}, body);
/** @param {string[]} path @param {unknown} [body] */
export const post = (path, body) => request("POST", path, {}, body);
/** @param {string[]} path */
export const remove = (path) => request("DELETE", path, {});

/** Answers null in place of an error with this status. @param {number} status */
export const nullOn = (status) => (/** @type {unknown} */ error) => {
  if (error instanceof ApiError && error.status === status) return null;
  throw error;
};

/** The name that stands for an exchange in a path. @param {string} name */
export const exchangeName = (name) => name || "amq.default";

/** @param {unknown} error */
export function explain(error) {
  const reason = error instanceof Error ? error.message : String(error);
  const status = error instanceof ApiError && error.status;
  if (status === 401) return t("You do not have the right to do this: {reason}", { reason });
  if (status === 404) return t("This does not exist, or no longer does: {reason}", { reason });
  return reason;
}
