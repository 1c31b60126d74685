// Who is logged in, and which vhosts they may see.

import { broker, get, nullOn, post } from "./api.js";
import { redraw } from "./html.js";

const CHECK_MS = 5000;

/**
 * After a session has `ended` by itself, `user` still names whose pages wait behind the login form.
 * `problem` says why nothing is `known` yet.
 * @type {{known: boolean, problem: unknown, user: User | null, ended: boolean, vhosts: string[]}}
 */
export const session = { known: false, problem: null, user: null, ended: false, vhosts: [] };

let lastCheck = 0;

export async function loadSession() {
  const check = ++lastCheck;
  /** @type {User | null} */
  const user = await get(["whoami"]).catch(nullOn(401));
  /** @type {Vhost[]} */
  const vhosts = user ? await get(["vhosts"], { columns: "name" }) : [];
  // A slow answer from before a login or a logout must not undo it.
  if (check !== lastCheck) return;
  if (user) Object.assign(session, { user, vhosts: vhosts.map(({ name }) => name) });
  Object.assign(session, { known: true, ended: !user && session.user !== null });
  redraw();
}

/** For checks that nobody waits for. */
export const checkSession = () =>
  loadSession().catch((error) => {
    session.problem = error;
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
