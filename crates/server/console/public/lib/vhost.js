// The vhost that lists are narrowed to. A tab remembers it until its user leaves.

import { currentQuery, remember } from "./route.js";
import { session } from "./session.js";

/** Brokers behind one proxy share the storage, and differ in their path. */
const STORAGE_KEY = `vhost ${location.pathname}`;

/** @param {string} vhost */
const store = (vhost) => sessionStorage.setItem(STORAGE_KEY, JSON.stringify([session.user?.name, vhost]));

/** The one that the address names, or else the one last chosen. Undefined stands for all of them. */
export function chosenVhost() {
  const [user, stored] = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]");
  return currentQuery().vhost || session.vhosts.find((name) => name === stored && user === session.user?.name);
}

/** Takes the address's vhost as the choice, so that it outlasts pages that name none. */
export function adoptVhost() {
  const { vhost } = currentQuery();
  if (vhost) store(vhost);
}

/** @param {string} vhost empty for all of them */
export function chooseVhost(vhost) {
  store(vhost);
  remember({ vhost, page: null, focus: null, cursor: null });
}

/** The path of a list, for the chosen vhost or all. @param {string} kind */
export function within(kind) {
  const vhost = chosenVhost();
  return vhost ? [kind, vhost] : [kind];
}
