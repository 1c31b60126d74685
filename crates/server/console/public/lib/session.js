// Who is logged in, and which vhosts they may see.

import { get, nullOn } from "./api.js";

/** @type {{user: User | null, vhosts: string[]}} */
export const session = { user: null, vhosts: [] };

export async function loadSession() {
  session.user = await get(["whoami"]).catch(nullOn(401));
  /** @type {Vhost[]} */
  const vhosts = session.user ? await get(["vhosts"]) : [];
  session.vhosts = vhosts.map(({ name }) => name);
}

/** @param {"administrator" | "monitoring" | "policymaker"} tag */
export const hasTag = (tag) => session.user?.tags.some((own) => own === tag || own === "administrator") ?? false;
