// The small pieces that views are made of.

import { exchangeName } from "../lib/api.js";
import { dateTime, plain, relative } from "../lib/format.js";
import { html } from "../lib/html.js";
import { t } from "../lib/i18n.js";
import { href } from "../lib/route.js";
import { session } from "../lib/session.js";
import { icon } from "./icons.js";

/** @param {string} title @param {Child} subtitle @param {Child[]} actions */
export function heading(title, subtitle, ...actions) {
  document.title = `${title} · WeirMQ`;
  return html`
    <header class="heading">
      <div><h1 tabindex="-1">${title}</h1><div class="subtitle">${subtitle}</div></div>
      ${row(actions)}
    </header>`;
}

/** @param {Child[]} children */
export const row = (...children) => html`<div class="row">${children}</div>`;

/** @param {Child} title @param {Child} body @param {Child[]} actions */
export const card = (title, body, ...actions) =>
  html`<section class="card">${title && html`<header><h2>${title}</h2>${row(actions)}</header>`}${body}</section>`;

/** The line under a list. @param {Child} text @param {Child[]} actions */
export const listFooter = (text, ...actions) =>
  html`<footer class="pager"><span>${text}</span>${row(actions)}</footer>`;

/** @param {Child} label @param {Tone} [tone] */
export const badge = (label, tone = "neutral") => html`<span class="badge ${tone}">${label}</span>`;

/** @param {Child[]} text */
export const paragraph = (...text) => html`<p>${text}</p>`;

/** Those that are false or null are left out. @param {Child[]} texts */
export const paragraphs = (texts) => texts.map((text) => text && paragraph(text));

/** A second line, in small type. @param {Child} text */
export const note = (text) => text && html`<small>${text}</small>`;

/** @param {Child} text */
export const code = (text) => html`<code>${text}</code>`;

/** A name that somebody chose, which may run from right to left. @param {Child} text */
export const nameText = (text) => html`<bdi class="name">${text}</bdi>`;

/** @param {Child} text */
export const tag = (text) => html`<bdi class="tag">${text}</bdi>`;

/** @param {Child} text */
export const empty = (text) => html`<p class="empty">${text}</p>`;

/** @param {Tone} tone @param {Child[]} text */
export const notice = (tone, ...text) =>
  html`<div class="notice ${tone}">${icon(tone === "good" || tone === "info" ? tone : "alert")}<div>${text}</div></div>`;

/** @param {[label: string, value: Child, note?: Child][]} figures */
export const stats = (figures) =>
  html`<dl class="stats">
    ${figures.map(([label, value, remark]) => html`<div><dt>${label}</dt><dd>${value}${note(remark)}</dd></div>`)}
  </dl>`;

/** Labelled values. Those that are null are left out. @param {[label: string, value: Child][]} pairs */
export const facts = (pairs) =>
  html`<dl class="facts">${pairs.map(([label, value]) => value != null && html`<dt>${label}</dt><dd>${value}</dd>`)}</dl>`;

/** @param {Child[]} children */
export const chips = (...children) => html`<span class="chips">${children}</span>`;

/** @param {Table} table */
export const pairList = (table) =>
  chips(Object.entries(table).map(([name, value]) => html`<code class="chip">${`${name} = ${plain(value)}`}</code>`));

/** @param {number} ms */
export const moment = (ms) => html`<time title=${relative(ms)}>${dateTime(ms)}</time>`;

/** @param {string} vhost */
export const vhostTag = (vhost) => session.vhosts.length > 1 && vhost !== "/" && tag(vhost);

/** @param {string} name @param {string} address */
export const nameLink = (name, address) => html`<a class="name" href=${address}>${name}</a>`;

/** @param {string} vhost @param {string} name */
export const queueLink = (vhost, name) => nameLink(name, href(["queues", vhost, name]));

/** @param {string} name */
export const exchangeLabel = (name) => (exchangeName(name) === "amq.default" ? t("(default exchange)") : name);

/** @param {string} vhost @param {string} name */
export const exchangeLink = (vhost, name) =>
  nameLink(exchangeLabel(name), href(["exchanges", vhost, exchangeName(name)]));

/** The way back from an object's page. @param {string} label @param {string} section @param {string} vhost */
export const trail = (label, section, vhost) =>
  html`<a href=${href([section])}>${label}</a><span>${t("Vhost")} ${tag(vhost)}</span>`;

/**
 * Links of which one is current.
 * @param {"tabs" | "segments"} style @param {string} label @param {[label: string, href: string, current: boolean][]} links
 */
export const choices = (style, label, links) =>
  html`<nav class=${style} aria-label=${label}>
    ${links.map(([text, href, current]) => html`<a href=${href} aria-current=${current ? "page" : null}>${text}</a>`)}
  </nav>`;
