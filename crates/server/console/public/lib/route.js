// Keeps the view and its filters in the address, as #/section/name?filter=value.

import { queryString } from "./api.js";
import { redraw } from "./html.js";

/** @param {string[]} path @param {Query} [query] */
export const href = (path, query = {}) => `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

function parts() {
  const [path, ...query] = location.hash.slice(2).split("?");
  return { path, query: query.join("?") };
}

/** A malformed address gives a path that no page has. */
export function currentPath() {
  try {
    return parts().path.split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return ["%"];
  }
}

/** @returns {Record<string, string | undefined>} */
export const currentQuery = () => Object.fromEntries(new URLSearchParams(parts().query));

/** The present address with some filters changed. @param {Query} changes */
export const hrefWith = (changes) => `#/${parts().path}${queryString({ ...currentQuery(), ...changes })}`;

/** Changes filters without a new entry in the browser's history. @param {Query} changes */
export function remember(changes) {
  history.replaceState(null, "", hrefWith(changes));
  redraw();
}

/** @param {string} address */
export function go(address) {
  location.hash = address;
}
