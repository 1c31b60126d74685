// Keeps the view and its filters in the address, as #/section/name?filter=value.

import { queryString } from "./api.js";

/** @param {string[]} path @param {Query} [query] */
export const href = (path, query = {}) => `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

function parts() {
  const [path, ...query] = location.hash.slice(2).split("?");
  return { path, query: query.join("?") };
}

/** @throws {URIError} if the address is malformed */
export const currentPath = () => parts().path.split("/").filter(Boolean).map(decodeURIComponent);

/** @returns {Record<string, string | undefined>} */
export const currentQuery = () => Object.fromEntries(new URLSearchParams(parts().query));

/** The present address with some filters changed. @param {Query} changes */
export const hrefWith = (changes) => `#/${parts().path}${queryString({ ...currentQuery(), ...changes })}`;

/** Records filters without drawing the view again. @param {Query} changes */
export function remember(changes) {
  history.replaceState(null, "", hrefWith(changes));
}

/** @param {string} address */
export function go(address) {
  if (location.hash === address) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}
