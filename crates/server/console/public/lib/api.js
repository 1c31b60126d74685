// Calls the broker's HTTP API.

import { redraw } from "./html.js";
import { t } from "./i18n.js";
import { parseJson } from "./json.js";

const TIMEOUT_MS = 20_000;
/** What a proxy answers when it cannot reach the broker. */
const GATEWAY_STATUSES = [502, 503, 504];
/** An election takes less. A longer wait would only keep the page from saying that there is no leader. */
const LEADER_WAIT_S = 2;
/** The `Date` header has whole seconds and travels for a while, so a smaller difference means nothing. */
const CLOCK_TOLERANCE_MS = 3000;

/** What the last request found. The broker fires `refused` after a 401. */
export const broker = Object.assign(new EventTarget(), { reachable: true, clockAheadMs: 0 });

/** The present by the broker's clock, which decides what is due. */
export const brokerNow = () => Date.now() + broker.clockAheadMs;

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer @param {Refusal & Table} body */
  constructor(status, body) {
    super(body.reason);
    this.status = status;
    this.body = body;
  }
}

/** Empty values are left out. An empty `key` is not: it stands for the messages that have none. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([name, value]) => value != null && (value !== "" || name === "key"));
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** A relative address, so that the console also works under a proxy's prefix. @param {string[]} path @param {Query} [query] */
export const address = (path, query = {}) => `api/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

/** @param {boolean} reachable */
function setReachable(reachable) {
  if (broker.reachable === reachable) return;
  broker.reachable = reachable;
  redraw();
}

/** Null if the broker gave no answer, though a proxy may have. @param {string} url @param {RequestInit} options */
async function fetchAnswer(url, options) {
  try {
    const response = await fetch(url, { ...options, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    const text = await response.text();
    const answer = text && response.headers.get("Content-Type")?.includes("json") ? parseJson(text) : undefined;
    // The broker's own errors have a reason, and its successes are JSON or empty.
    const foreign = response.ok
      ? text !== "" && answer === undefined
      : GATEWAY_STATUSES.includes(response.status) && !answer?.reason;
    return foreign ? null : { response, answer };
  } catch {
    return null;
  }
}

/** @param {string} method @param {string[]} path @param {{query?: Query, body?: unknown, headers?: Record<string, string>}} options */
async function request(method, path, { query, body, headers }) {
  // A browser resolves these even when they are percent-encoded, and would act on another object.
  if (path.some((name) => name === "." || name === "..")) {
    throw new Error(t("A browser cannot address a name that is just one or two dots."));
  }
  const answered = await fetchAnswer(address(path, query), {
    method,
    headers: { "X-Requested-With": "console", "Content-Type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
  setReachable(answered !== null);
  if (!answered) throw new ApiError(0, { code: method === "GET" ? "no_answer" : "outcome_unknown", reason: "" });
  const { response, answer } = answered;
  const aheadMs = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  broker.clockAheadMs = Math.abs(aheadMs) > CLOCK_TOLERANCE_MS ? aheadMs : 0;
  if (response.ok) return { answer, version: response.headers.get("ETag") ?? "" };
  if (response.status === 401 && !["whoami", "login"].includes(path[0])) broker.dispatchEvent(new Event("refused"));
  throw new ApiError(response.status, { reason: `HTTP ${response.status}`, ...answer });
}

/** @param {Parameters<typeof request>} call */
const answerTo = async (...call) => (await request(...call)).answer;

/** Reading changes nothing, so it is repeated if a change of leader cuts it short. @param {string[]} path @param {Query} [query] */
function read(path, query) {
  const ask = () => request("GET", path, { query, headers: { Prefer: `wait=${LEADER_WAIT_S}` } });
  return ask().catch((error) => (hasCode(error, "leader_changed") ? ask() : Promise.reject(error)));
}

/** @param {string[]} path @param {Query} [query] */
export const get = async (path, query) => (await read(path, query)).answer;
/** @param {string[]} path @param {unknown} [body] @param {Query} [query] */
export const put = (path, body, query) => answerTo("PUT", path, { body, query });
/** @param {string[]} path @param {unknown} [body] @param {Query} [query] */
export const post = (path, body, query) => answerTo("POST", path, { body, query });
/** @param {string[]} path @param {Query} [query] */
export const remove = (path, query) => answerTo("DELETE", path, { query });

/** Refused if the object exists. @param {string[]} path @param {unknown} body @param {Query} [query] */
export const create = (path, body, query) => answerTo("PUT", path, { body, query, headers: { "If-None-Match": "*" } });

/**
 * `save` is refused if the object has changed since it was read.
 * @template T
 * @typedef {{value: T, save: (body: unknown, query?: Query) => Promise<void>}} Editable
 */

/** @template T @param {string[]} path @returns {Promise<Editable<T>>} */
export async function readForEditing(path) {
  const { answer, version } = await read(path);
  return {
    value: answer,
    save: (body, query) => answerTo("PUT", path, { body, query, headers: { "If-Match": version } }),
  };
}

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/** @param {unknown} error @param {string} code */
export const hasCode = (error, code) => error instanceof ApiError && (error.body.code ?? error.body.error) === code;

/** Whether the banner of an outage, or the login form, already tells of this. @param {unknown} error */
export const isExplainedElsewhere = (error) =>
  hasStatus(error, 0) || hasCode(error, "not_authorized") || hasCode(error, "no_leader");

/** Whether the same request may succeed later. @param {unknown} error */
export const isTemporary = (error) =>
  isExplainedElsewhere(error) ||
  (error instanceof ApiError && (error.status >= 500 || [408, 429].includes(error.status)));

/** Answers null in place of an error with this status. @param {number} status */
export const nullOn = (status) => (/** @type {unknown} */ error) => {
  if (hasStatus(error, status)) return null;
  throw error;
};

/** The name that stands for an exchange in a path. @param {string} name */
export const exchangeName = (name) => name || "amq.default";

/** @param {string} exchange */
export const isBuiltIn = (exchange) => exchange === "" || exchange.startsWith("amq.");
