// The small pieces that views are made of.

import { exchangeName } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime, plain, relative } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { href } from "../lib/route.js";
import { session } from "../lib/session.js";
import { icon } from "./icons.js";

/** @param {string} title @param {Child} subtitle @param {Child[]} actions */
export function heading(title, subtitle, ...actions) {
  document.title = `${title} · WeirMQ`;
  const words = h("div", "", h("h1", { tabindex: -1 }, title), h("div", "subtitle", subtitle));
  return h("header", "heading", words, h("div", "row", actions));
}

/** @param {Child} title @param {Child} body @param {Child[]} actions */
export const card = (title, body, ...actions) =>
  h("section", "card", title && h("header", "", h("h2", "", title), h("div", "row", actions)), body);

/** @param {Child} label @param {() => unknown} onclick @param {string} [style] */
export const button = (label, onclick, style = "") =>
  h("button", { type: "button", class: `button ${style}`, onclick }, label);

/** @param {string} label @param {() => unknown} onclick */
export const addButton = (label, onclick) => button([icon("plus"), label], onclick, "primary");

/** @param {Child} label @param {string} address @param {string} [style] */
export const linkButton = (label, address, style = "") => h("a", { class: `button ${style}`, href: address }, label);

/** @param {Child} label @param {Tone} [tone] */
export const badge = (label, tone = "neutral") => h("span", `badge ${tone}`, label);

/** @param {Child} text */
export const empty = (text) => h("p", "empty", text);

/** @param {Tone} tone @param {Child[]} text */
export const notice = (tone, ...text) =>
  h("div", `notice ${tone}`, icon(tone === "good" ? "good" : "alert"), h("div", "", text));

/** @param {[label: string, value: Child, note?: Child][]} figures */
export const stats = (figures) =>
  h(
    "dl",
    "stats",
    figures.map(([label, value, note]) =>
      h("div", "", h("dt", "", label), h("dd", "", value, note && h("small", "", note))),
    ),
  );

/** Labelled values. Those that are null are left out. @param {[label: string, value: Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    "facts",
    pairs.map(([label, value]) => value != null && [h("dt", "", label), h("dd", "", value)]),
  );

/** @param {Table} table */
export const pairList = (table) =>
  h(
    "span",
    "chips",
    Object.entries(table).map(([name, value]) => h("code", "chip", `${name} = ${plain(value)}`)),
  );

/** @param {number} ms */
export const moment = (ms) => h("time", { title: relative(ms) }, dateTime(ms));

/** @param {string} vhost */
export const vhostTag = (vhost) => session.vhosts.length > 1 && vhost !== "/" && h("bdi", "tag", vhost);

/** @param {string} name @param {string} address */
export const nameLink = (name, address) => h("a", { class: "name", href: address }, name);

/** @param {string} vhost @param {string} name */
export const queueLink = (vhost, name) => nameLink(name, href(["queues", vhost, name]));

/** @param {string} name */
export const exchangeLabel = (name) => (exchangeName(name) === "amq.default" ? t("(default exchange)") : name);

/** @param {string} vhost @param {string} name */
export const exchangeLink = (vhost, name) =>
  nameLink(exchangeLabel(name), href(["exchanges", vhost, exchangeName(name)]));

/** The way back from an object's page. @param {string} label @param {string} section @param {string} vhost */
export const trail = (label, section, vhost) => [
  h("a", { href: href([section]) }, label),
  h("span", "", t("Vhost"), " ", h("bdi", "tag", vhost)),
];

/**
 * Links of which one is current.
 * @param {"tabs" | "segments"} style @param {string} label @param {[label: string, href: string, current: boolean][]} links
 */
export const choices = (style, label, links) =>
  h(
    "nav",
    { class: style, "aria-label": label },
    links.map(([text, href, current]) => h("a", { href, "aria-current": current && "page" }, text)),
  );

/** @param {string} text @param {Tone} [tone] */
export function toast(text, tone = "good") {
  const element = notice(tone, text);
  document.querySelector(".toasts")?.append(element);
  setTimeout(() => element.remove(), tone === "good" ? 4000 : 10_000);
}
