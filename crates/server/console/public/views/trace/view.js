// Finds out what has happened to the messages with an id, and where they are now.

import { exchangeName, get } from "../../lib/api.js";
import { dateTime } from "../../lib/format.js";
import { component, html, keyed } from "../../lib/html.js";
import { sentences, t } from "../../lib/i18n.js";
import { refresh, useLive } from "../../lib/live.js";
import { currentQuery, go, href, hrefWith } from "../../lib/route.js";
import { session } from "../../lib/session.js";
import { chosenVhost } from "../../lib/vhost.js";
import { button, linkButton } from "../../ui/buttons.js";
import { input } from "../../ui/fields.js";
import { searchButton, searchForm } from "../../ui/form.js";
import { status } from "../../ui/live.js";
import {
  badge,
  card,
  code,
  empty,
  exchangeLabel,
  heading,
  listFooter,
  moment,
  nameLink,
  notice,
} from "../../ui/parts.js";
import { vhostPicker } from "../../ui/table.js";
import { stateNames } from "../messages/filters.js";
import { describeSettings, loadSettings, switches } from "./settings.js";
import { timeline } from "./timeline.js";

const PAGE_SIZE = 200;

/** @param {string} vhost @param {Whereabouts} place */
function locationItem(vhost, { state, queue, exchange, due, message_id }) {
  const names = { ...stateNames(), scheduled: t("Scheduled for later"), stored: t("Stored") };
  const link =
    queue === null
      ? nameLink(exchangeLabel(exchange), href(["scheduled", vhost, exchangeName(exchange)], { since: due }))
      : nameLink(queue, href(["queues", vhost, queue, "messages"], { message_id }));
  return html`
    <li class="row">
      ${badge(names[state], "info")}${link}${message_id && code(message_id)}
      ${due && html`<span class="muted">${t("Due")} ${moment(due)}</span>`}
    </li>`;
}

/** @param {string} vhost @param {Story} result */
function nowCard(vhost, { next, now }) {
  const places = now?.length
    ? html`<ul class="places">${now.map((place) => locationItem(vhost, place))}</ul>`
    : html`<p class="places muted">${next ? t("The last page of events says so.") : t("No traced queue or exchange that you may read holds it.")}</p>`;
  return card(t("Where it is now"), places);
}

const resultCards = component((/** @type {{vhost: string, id: string}} */ { vhost, id }) => {
  const { cursor } = currentQuery();
  /** @type {import("../../lib/live.js").Live<Story>} */
  const state = useLive(() => get(["trace", vhost], { id, cursor, limit: PAGE_SIZE }), {
    inputs: [vhost, id, cursor],
    everyMs: null,
  });
  const restart = cursor && linkButton(t("Back to the start"), hrefWith({ cursor: null }));
  const result = state.pending ? undefined : state.data;
  if (!result) return [status({ ...state, data: undefined }), restart && listFooter(null, restart)];
  const { items, next, gaps, partial, reaches_back_to } = result;
  const reach = sentences(
    t("The trace reaches back to {time}.", { time: dateTime(reaches_back_to) }),
    gaps.length ? t("It has {n} gap.|It has {n} gaps.", { n: gaps.length }) : t("It has no gaps."),
  );
  return [
    partial && notice("warn", t("So many messages had this id at once that some of their events are missing.")),
    items.length > 0 && nowCard(vhost, result),
    card(t("What happened"), [
      !items.length && empty(t("Nothing that you may read has happened to a message with this id.")),
      timeline(vhost, id, result),
      listFooter(
        reach,
        button(t("Refresh"), state.reload, "quiet"),
        restart,
        next && linkButton(t("Next"), hrefWith({ cursor: next })),
      ),
    ]),
  ];
});

/** @param {string | undefined} id */
function finder(id) {
  /** @param {import("../../ui/form.js").Values} values */
  function apply({ wanted }) {
    const address = hrefWith({ id: wanted.trim(), cursor: null });
    if (address === hrefWith({})) refresh();
    else go(address);
  }
  const field = input(t("Find by id"), "wanted", { type: "search", value: id });
  return keyed(id, searchForm("finder", [field, searchButton(t("Find"), "primary")], apply));
}

/** @param {Child[]} actions */
const title = (...actions) =>
  heading(
    t("Trace"),
    t("What happened to a message, by its message, correlation, schedule or deduplication id."),
    actions,
  );

const tracePage = component((/** @type {{vhost: string}} */ { vhost }) => {
  const { id } = currentQuery();
  const state = useLive(() => loadSettings(vhost));
  const settings = state.data;
  const isOff = settings?.enabled === false;
  return [
    title(vhostPicker(vhost), settings && switches(vhost, settings)),
    status(state),
    settings &&
      (isOff
        ? notice("info", sentences(describeSettings(settings), t("Whoever may set its policies can turn it on.")))
        : [
            card(null, [html`<div class="finders">${finder(id)}</div>`, listFooter(describeSettings(settings))]),
            id && resultCards({ vhost, id }),
          ]),
  ];
});

export function traceView() {
  const vhost = chosenVhost() ?? session.vhosts[0];
  if (vhost) return keyed(vhost, tracePage({ vhost }));
  return [title(), card(null, empty(t("No vhosts yet.")))];
}
