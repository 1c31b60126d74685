// The keys of a fair queue, the largest first.

import { get } from "../../lib/api.js";
import { count, duration, exactDuration } from "../../lib/format.js";
import { component, html, keyed } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { useLive } from "../../lib/live.js";
import { isFair } from "../../lib/queue.js";
import { currentQuery, go, href, hrefWith } from "../../lib/route.js";
import { linkButton } from "../../ui/buttons.js";
import { input } from "../../ui/fields.js";
import { searchButton, searchForm } from "../../ui/form.js";
import { keyName, whoAsked } from "../../ui/holds.js";
import { status } from "../../ui/live.js";
import { badge, card, chips, empty, listFooter, note, notice, paragraph } from "../../ui/parts.js";
import { table } from "../../ui/table.js";
import { keyActions } from "./overrides.js";
import { periodOf } from "./rate.js";

const PAGE_SIZE = 50;

/** @param {string[]} path @returns {Promise<KeyPage>} */
async function loadKeys(path) {
  const { find, cursor } = currentQuery();
  if (find) return { items: [await get([...path, "keys"], { key: find })], next: null };
  return get([...path, "keys"], { cursor, limit: PAGE_SIZE });
}

/** @param {FairKey} key */
function state({ paused, retry_after, held_back }) {
  const badges = chips(
    paused && badge(t("Paused"), "info"),
    retry_after && badge("Retry-After", "info"),
    held_back && !paused && !retry_after && badge(t("At its limit"), "info"),
  );
  return (
    (paused || retry_after || held_back) && [html`<div>${badges}</div>`, note(retry_after && whoAsked(retry_after))]
  );
}

/** @param {FairKey} key @param {number} periodMs */
function limits({ rate_limit, max_in_flight, overrides }, periodMs) {
  if (rate_limit === null && max_in_flight === null) return t("None");
  return [
    rate_limit !== null && paragraph(t("{n} per {time}", { n: rate_limit, time: exactDuration(periodMs) })),
    max_in_flight !== null && paragraph(t("{n} in flight", { n: max_in_flight })),
    note(("rate-limit" in overrides || "max-in-flight" in overrides) && t("Override")),
  ];
}

/** @param {import("./view.js").Tab} tab @param {number} periodMs @returns {Column<FairKey>[]} */
const columns = ({ path, queue }, periodMs) => [
  { title: t("Key"), cell: (key) => [keyName(key.key), state(key)] },
  {
    title: t("Ready"),
    numeric: true,
    cell: ({ messages_ready, messages_retrying: n }) => [
      count(messages_ready),
      html`<meter max=${Math.max(queue.messages_ready ?? 0, 1)} value=${messages_ready} aria-label=${t("Share of the backlog")} />`,
      note(n > 0 && t("+{n} retrying", { n })),
    ],
  },
  { title: t("Unacked"), numeric: true, minor: true, cell: (key) => count(key.messages_unacknowledged) },
  { title: t("Age"), numeric: true, minor: true, cell: (key) => duration(key.oldest_message_age_ms) },
  { title: t("Limits"), numeric: true, minor: true, cell: (key) => limits(key, periodMs) },
  {
    title: "",
    cell: (row) =>
      row.key !== null && [
        linkButton(t("Browse"), href([...path, "messages"], { key: row.key }), "quiet"),
        keyActions([...path, "keys"], row),
      ],
  },
];

const keysCard = component((/** @type {import("./view.js").Tab} */ tab) => {
  const { find, cursor } = currentQuery();
  async function load() {
    const [keys, settings] = await Promise.all([loadKeys(tab.path), get([...tab.path, "settings"])]);
    return { ...keys, settings };
  }
  const state = useLive(load, { inputs: [find, cursor] });
  const page = state.pending ? undefined : state.data;
  const finder = searchForm(
    "finder",
    [input(t("Find a key"), "wanted", { type: "search", value: find }), searchButton(t("Find"))],
    ({ wanted }) => go(hrefWith({ find: wanted, cursor: null })),
  );
  /** @param {FairKey} row */
  const identify = (row) => row.key ?? [page?.items.indexOf(row)];
  return [
    page?.complete === false && notice("info", t("The keys are still being counted, so some may be missing.")),
    card(null, [
      html`<div class="finders">${keyed(find, finder)}</div>`,
      status({ ...state, data: page }),
      page &&
        table(page.items, {
          columns: columns(tab, periodOf(page.settings)),
          identify,
          nothing: t("No key has messages or overrides."),
        }),
      listFooter(
        page?.key_count !== undefined && t("{n} key|{n} keys, the largest first", { n: page.key_count }),
        (cursor || find) && linkButton(t("Back to the start"), hrefWith({ cursor: null, find: null })),
        page?.next && linkButton(t("Next"), hrefWith({ cursor: page.next })),
      ),
    ]),
  ];
});

/** @param {import("./view.js").Tab} tab */
export const keysTab = (tab) =>
  isFair(tab.queue)
    ? keysCard(tab)
    : card(null, empty(t("This queue has no keys. The setting fairness-key gives it some.")));
