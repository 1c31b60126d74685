// The map's page: the mistakes in a vhost's routing, and the drawing.

import { get } from "../../lib/api.js";
import { h, replace } from "../../lib/dom.js";
import { t } from "../../lib/i18n.js";
import { watch } from "../../lib/live.js";
import { currentQuery, hrefWith, remember } from "../../lib/route.js";
import { hasTag, session } from "../../lib/session.js";
import { card, empty, heading, notice } from "../../ui/parts.js";
import { vhostPicker } from "../../ui/table.js";
import { drawMap } from "./drawing.js";
import { groupsAround, topology } from "./topology.js";

const MAX_PLACES = 80;
const MAX_PROBLEMS = 8;

/** @param {import("./topology.js").Problem} problem */
function describe({ kind, place: { name } }) {
  const sentences = {
    missing_exchange: t("The dead-letter exchange “{name}” does not exist, so dead letters sent to it are lost.", {
      name,
    }),
    missing_queue: t("The dead-letter queue “{name}” does not exist, so dead letters sent to it are lost.", { name }),
    unbound: t("The dead-letter exchange “{name}” has no binding, so dead letters sent to it are lost.", { name }),
    not_delayed: t("“{name}” has x-delayed-type but is a plain exchange, so x-delay delays nothing.", { name }),
  };
  return h("p", "", sentences[kind], " ", h("a", { href: hrefWith({ focus: name }) }, t("Show")));
}

/** @param {string} vhost */
async function load(vhost) {
  const [exchanges, queues, bindings, policies] = await Promise.all([
    get(["exchanges", vhost]),
    get(["queues", vhost], { columns: "name,messages,arguments,effective_policy_definition" }),
    get(["bindings", vhost]),
    hasTag("policymaker") ? get(["policies", vhost]) : [],
  ]);
  return topology({ exchanges, queues, bindings, policies });
}

function legend() {
  const entries = {
    exchange: t("Exchange"),
    queue: t("Queue"),
    binding: t("Binding"),
    "dead-letter": t("Dead letters"),
    alternate: t("Alternate exchange"),
  };
  return h(
    "ul",
    "legend",
    Object.entries(entries).map(([kind, label]) => h("li", kind, label)),
  );
}

export function mapView() {
  const vhost = currentQuery().vhost ?? session.vhosts[0];
  const title = heading(t("Map"), t("The ways a message can take."), vhostPicker(vhost));
  if (!vhost) return [title, card(null, empty(t("No vhosts yet.")))];

  const warnings = h("div", "contents");
  const drawing = h("div");
  const search = h("input", {
    type: "search",
    value: currentQuery().focus,
    placeholder: t("Search by name"),
    "aria-label": t("Search by name"),
  });

  /** @param {ReturnType<typeof topology>["places"]} places */
  function draw(places) {
    const wanted = search.value.toLowerCase();
    /** @param {typeof places[0]} place */
    const interest = (place) =>
      (place.name === search.value ? 4 : 0) + (place.flagged ? 2 : 0) + (place.out.length ? 1 : 0);
    const starts = places
      .filter(({ name }) => name.toLowerCase().includes(wanted))
      .sort((a, b) => interest(b) - interest(a));
    const groups = groupsAround(starts, MAX_PLACES).sort((a, b) => b.length - a.length);
    const shown = groups.flat().length;
    replace(
      drawing,
      shown
        ? h("div", { class: "scroll canvas", tabindex: 0 }, drawMap(groups, vhost))
        : empty(wanted ? t("Nothing matches.") : t("No queues yet.")),
      shown < places.length &&
        h(
          "footer",
          "pager",
          t("Showing {shown} of {total}. Search for a name to see what is around it.", { shown, total: places.length }),
        ),
    );
  }

  /** @param {ReturnType<typeof topology>} graph */
  function show({ places, problems }) {
    const more = problems.length - MAX_PROBLEMS;
    replace(
      warnings,
      problems.length > 0 &&
        notice(
          "bad",
          problems.slice(0, MAX_PROBLEMS).map(describe),
          more > 0 && h("p", "", t("And {n} more.", { n: more })),
        ),
    );
    draw(places);
    search.oninput = () => {
      remember({ focus: search.value });
      draw(places);
    };
  }
  const { status } = watch(() => load(vhost), show, { once: true });
  return [title, warnings, card(null, [h("div", "toolbar", search, legend()), status, drawing])];
}
