// Who is logged in, and which vhosts they may see.

import { broker, get, hasCode, nullOn, post } from "./api.js";
import { redraw } from "./html.js";

const CHECK_MS = 5000;

/**
 * After a session has `ended` by itself, `user` still names whose pages wait behind the login form.
 * `problem` says why nothing is `known` yet.
 * @type {{known: boolean, problem: unknown, user: User | null, ended: boolean, vhosts: string[], hasLeader: boolean}}
 */
export const session = { known: false, problem: null, user: null, ended: false, vhosts: [], hasLeader: true };

let lastCheck = 0;

/** A cluster without a leader says who is logged in, but not this. @returns {Promise<Vhost[] | null>} */
const loadVhosts = () =>
  get(["vhosts"], { columns: "name" }).catch((error) => (hasCode(error, "no_leader") ? null : Promise.reject(error)));

export async function loadSession() {
  const check = ++lastCheck;
  /** @type {User | null} */
  const user = await get(["whoami"]).catch(nullOn(401));
  const vhosts = user ? await loadVhosts() : [];
  // A slow answer from before a login or a logout must not undo it.
  if (check !== lastCheck) return;
  if (user) Object.assign(session, { user, vhosts: vhosts?.map(({ name }) => name) ?? session.vhosts });
  Object.assign(session, { known: true, ended: !user && session.user !== null, hasLeader: vhosts !== null });
  redraw();
}

/** For checks that nobody waits for. */
export const checkSession = () =>
  loadSession().catch((error) => {
    session.problem = error;
    if (hasCode(error, "no_leader")) session.hasLeader = false;
    redraw();
  });

/** Follows what other tabs and other administrators do to the session, its tags and its vhosts. */
export function followSession() {
  const isWorthChecking = () => !document.hidden && (!session.known || (session.user && !session.ended));
  (async function poll() {
    if (isWorthChecking()) await checkSession();
    setTimeout(poll, CHECK_MS);
  })();
  broker.addEventListener("refused", checkSession);
  document.addEventListener("visibilitychange", () => document.hidden || checkSession());
}

export async function logOut() {
  await post(["logout"]).catch(nullOn(401));
  lastCheck += 1;
  Object.assign(session, { user: null, ended: false, vhosts: [] });
  redraw();
}

/** @param {"administrator" | "monitoring" | "policymaker"} tag */
export const hasTag = (tag) => session.user?.tags.some((own) => own === tag || own === "administrator") ?? false;
