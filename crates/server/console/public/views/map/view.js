// The map's page: the mistakes in a vhost's routing, and the drawing.

import { get } from "../../lib/api.js";
import { component, html, keyed, useMemo } from "../../lib/html.js";
import { sentences, t } from "../../lib/i18n.js";
import { useLive, useSettled } from "../../lib/live.js";
import { currentQuery, hrefWith, remember } from "../../lib/route.js";
import { session } from "../../lib/session.js";
import { chosenVhost } from "../../lib/vhost.js";
import { searchBox } from "../../ui/fields.js";
import { status } from "../../ui/live.js";
import { card, empty, heading, listFooter, notice, paragraph } from "../../ui/parts.js";
import { routeProblem } from "../../ui/routes.js";
import { vhostPicker } from "../../ui/table.js";
import { drawing } from "./drawing.js";
import { groupsAround, topology } from "./topology.js";

/** More cannot be read, and would take dagre seconds. */
const LIMITS = { places: 80, edges: 160 };
const MAX_PROBLEMS = 8;

/** @typedef {import("./topology.js").Place} Place */

/** @param {string} vhost */
async function load(vhost) {
  const [exchanges, queues, bindings, routes] = await Promise.all([
    get(["exchanges", vhost]),
    get(["queues", vhost], { columns: "name,messages,messages_kept" }),
    get(["bindings", vhost]),
    get(["dead-letter-routes", vhost]),
  ]);
  return topology({ exchanges, queues, bindings, routes });
}

/** @param {string} text @param {string} focus */
const problemLine = (text, focus) => paragraph(text, " ", html`<a href=${hrefWith({ focus })}>${t("Show")}</a>`);

/** @param {DeadLetterRoute} route */
const keeps = ({ at_least_once, problem }) => at_least_once && problem !== "cycle";

/** One line for the queues that share a mistake. @param {DeadLetterRoute[]} routes */
function brokenRoute(routes) {
  const [first] = routes;
  const name = first.queue;
  const whose = routes.length > 1 ? t("“{name}” and {n} more", { name, n: routes.length - 1 }) : `“${name}”`;
  const loss =
    first.problem === "cycle"
      ? t("Expired messages of {whose} are lost.", { whose })
      : t("Dead letters of {whose} are lost.", { whose });
  const effect = keeps(first) ? t("Dead letters of {whose} are kept until that is mended.", { whose }) : loss;
  return problemLine(sentences(routeProblem(first), effect), name);
}

/** @param {Tone} tone @param {Child[]} lines */
function problemNotice(tone, lines) {
  const more = lines.length - MAX_PROBLEMS;
  return (
    lines.length > 0 &&
    notice(tone, lines.slice(0, MAX_PROBLEMS), more > 0 && paragraph(t("And {n} more.", { n: more })))
  );
}

/** @param {ReturnType<typeof topology>} graph */
function problems({ broken, undelayed }) {
  const linesFor = (/** @type {DeadLetterRoute[]} */ routes) =>
    [...Map.groupBy(routes, routeProblem).values()].map(brokenRoute);
  const notDelayed = undelayed.map(({ name }) =>
    problemLine(t("“{name}” has x-delayed-type but is a plain exchange, so x-delay delays nothing.", { name }), name),
  );
  return [
    problemNotice("bad", [...linesFor(broken.filter((route) => !keeps(route))), ...notDelayed]),
    problemNotice("warn", linesFor(broken.filter(keeps))),
  ];
}

function legend() {
  const entries = {
    exchange: t("Exchange"),
    queue: t("Queue"),
    binding: t("Binding"),
    "dead-letter": t("Dead letters"),
    alternate: t("Alternate exchange"),
  };
  return html`<ul class="legend">${Object.entries(entries).map(([kind, label]) => html`<li class=${kind}>${label}</li>`)}</ul>`;
}

/** @param {Place[]} places @param {string} wanted */
function groupsMatching(places, wanted) {
  /** @param {Place} place */
  const interest = (place) => (place.name === wanted ? 4 : 0) + (place.flagged ? 2 : 0) + (place.out.length ? 1 : 0);
  const starts = places
    .filter(({ name }) => name.toLowerCase().includes(wanted.trim().toLowerCase()))
    .sort((a, b) => interest(b) - interest(a));
  return groupsAround(starts, LIMITS).sort((a, b) => b.length - a.length);
}

const map = component((/** @type {{vhost: string}} */ { vhost }) => {
  const state = useLive(() => load(vhost), { everyMs: null });
  const { focus = "" } = currentQuery();
  const wanted = useSettled(focus);
  const groups = useMemo(() => groupsMatching(state.data?.places ?? [], wanted), [state.data, wanted]);
  const [shown, total] = [groups.flat().length, state.data?.places.length ?? 0];
  const search = searchBox(t("Search by name"), focus, (text) => remember({ focus: text }));
  const picture = shown
    ? html`<div class="scroll canvas" tabindex="0">${drawing({ groups, vhost })}</div>`
    : empty(wanted ? t("Nothing matches.") : t("No queues yet."));
  return [
    state.data && problems(state.data),
    card(null, [
      html`<div class="toolbar">${search}${legend()}</div>`,
      status(state),
      state.data && picture,
      shown < total &&
        listFooter(t("Showing {shown} of {total}. Search for a name to see what is around it.", { shown, total })),
    ]),
  ];
});

export function mapView() {
  const vhost = chosenVhost() ?? session.vhosts[0];
  return [
    heading(t("Map"), t("The ways a message can take."), vhostPicker(vhost)),
    vhost ? keyed(vhost, map({ vhost })) : card(null, empty(t("No vhosts yet."))),
  ];
}
