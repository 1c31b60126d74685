// Draws the map as SVG.

import { exchangeName } from "../../lib/api.js";
import { svg } from "../../lib/dom.js";
import { t } from "../../lib/i18n.js";
import { href } from "../../lib/route.js";
import { exchangeLabel } from "../../ui/parts.js";
import { layOut } from "./layout.js";

/** @typedef {import("./topology.js").Place} Place */
/** @typedef {{x: number, y: number}} Point */

const BOX = { width: 168, height: 46 };
const GAP = { x: 112, y: 22 };
const MARGIN = 24;

/** Cuts text to about `width` Latin letters; a Chinese character takes the room of two. @param {string} text @param {number} width */
function fit(text, width) {
  let used = 0;
  const kept = [...text].filter((character) => {
    used += character > "\u2e7f" ? 2 : 1;
    return used <= width;
  });
  return used > width ? `${kept.slice(0, -1).join("")}…` : text;
}

/** @param {Place} place @param {Point} at @param {string} vhost */
function box(place, at, vhost) {
  const isQueue = place.kind === "queue";
  const name = isQueue ? place.name : exchangeLabel(place.name);
  const about = isQueue ? t("{n} message|{n} messages", { n: place.messages ?? 0 }) : (place.type ?? "");
  const link = isQueue ? href(["queues", vhost, place.name]) : href(["exchanges", vhost, exchangeName(place.name)]);
  return svg(
    place.missing ? "g" : "a",
    {
      class: `place ${place.kind} ${place.flagged ? "flagged" : ""} ${place.missing ? "missing" : ""}`,
      href: !place.missing && link,
      transform: `translate(${at.x} ${at.y})`,
    },
    svg("title", {}, name),
    svg("rect", { ...BOX, rx: isQueue ? 6 : BOX.height / 2 }),
    svg("text", { x: BOX.width / 2, y: 20 }, fit(name, 21)),
    svg("text", { x: BOX.width / 2, y: 35, class: "about" }, place.missing ? t("does not exist") : about),
  );
}

/** @param {import("./topology.js").Edge} edge @param {Point} from @param {Point} to */
function arrow({ kind, keys }, from, to) {
  const [x1, y1] = [from.x + BOX.width, from.y + BOX.height / 2];
  const [x2, y2] = [to.x - 2, to.y + BOX.height / 2];
  const bend = GAP.x / 3;
  // An arrow that goes back, or past a column, runs in the lane between two rows of boxes.
  const lane = y1 + (BOX.height + GAP.y) / 2;
  const d =
    to.x - x1 === GAP.x
      ? `M${x1} ${y1}C${x1 + bend} ${y1} ${x1 + 4} ${y2} ${x1 + bend + 10} ${y2}H${x2}`
      : `M${x1} ${y1}C${x1 + bend} ${y1} ${x1 + bend} ${lane} ${x2 > x1 ? x1 + 2 * bend : x1} ${lane}` +
        `H${x2 > x1 ? x2 - 2 * bend : x2}C${x2 - bend} ${lane} ${x2 - bend} ${y2} ${x2} ${y2}`;
  const label = keys.length > 1 ? `${fit(keys[0], 10)} +${keys.length - 1}` : fit(keys[0] ?? "", 14);
  return svg(
    "g",
    { class: `arrow ${kind}` },
    svg("title", {}, keys.join("\n")),
    svg("path", { d }),
    svg("path", { class: "head", d: `M${x2} ${y2}l-7 -3.5v7z` }),
    svg("text", { x: x2 - 9, y: y2 + (x2 > x1 ? -6 : 14) }, label),
  );
}

/** @param {Place[][]} groups @param {string} vhost */
export function drawMap(groups, vhost) {
  const { cells, columns, rows } = layOut(groups);
  const points = new Map(
    [...cells].map(([place, { column, row }]) => [
      place,
      { x: MARGIN + column * (BOX.width + GAP.x), y: MARGIN + row * (BOX.height + GAP.y) },
    ]),
  );
  const arrows = [...points].flatMap(([place, from]) =>
    place.out.map((edge) => {
      const to = points.get(edge.to);
      return to && arrow(edge, from, to);
    }),
  );
  const width = 2 * MARGIN + columns * (BOX.width + GAP.x) - GAP.x;
  const height = 2 * MARGIN + rows * (BOX.height + GAP.y) - GAP.y;
  return svg(
    "svg",
    { class: "map", width, height, role: "group", "aria-label": t("Map") },
    arrows,
    [...points].map(([place, at]) => box(place, at, vhost)),
  );
}
