// Draws the map as SVG.

import { exchangeName } from "../../lib/api.js";
import { component, html, keyed, useMemo } from "../../lib/html.js";
import { t } from "../../lib/i18n.js";
import { href } from "../../lib/route.js";
import { exchangeLabel } from "../../ui/parts.js";
import { arrange, BOX } from "./layout.js";

/** @typedef {import("./topology.js").Edge} Edge */
/** @typedef {import("./layout.js").Point} Point */

/** The sizes of the type are those of drawings.css. */
const NAME = { sizePx: 13, width: BOX.width - 24 };
const LABEL = { sizePx: 11, width: 150, height: 16 };
const PADDING = 11;
const HEAD = 7;

const ruler = document.createElement("canvas").getContext("2d");

/** @param {string} text @param {number} sizePx */
function widthOf(text, sizePx) {
  if (!ruler) return text.length * sizePx;
  ruler.font = `${sizePx}px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}

/** Cuts the middle out of what is too wide, since names differ as often at their end. @param {string} text @param {{sizePx: number, width: number}} room */
function fit(text, { sizePx, width }) {
  const characters = [...text];
  let shown = text;
  for (let kept = Math.min(characters.length >> 1, 30); kept > 0 && widthOf(shown, sizePx) > width; kept--) {
    shown = `${characters.slice(0, kept).join("")}…${characters.slice(-kept).join("")}`;
  }
  return shown;
}

/** @param {Edge} edge */
const labelOf = ({ keys }) => fit(keys[0] ?? "", LABEL) + (keys.length > 1 ? ` +${keys.length - 1}` : "");

/** @param {Edge} edge */
const labelSize = (edge) =>
  edge.keys.length
    ? { width: widthOf(labelOf(edge), LABEL.sizePx) + 8, height: LABEL.height }
    : { width: 0, height: 0 };

/** @param {import("./layout.js").Box} box @param {string} vhost */
function drawBox({ place, centre }, vhost) {
  const isQueue = place.kind === "queue";
  const name = isQueue ? place.name : exchangeLabel(place.name);
  const about = isQueue ? t("{n} message|{n} messages", { n: place.messages ?? 0 }) : place.type;
  const link = isQueue ? href(["queues", vhost, place.name]) : href(["exchanges", vhost, exchangeName(place.name)]);
  const style = ["place", place.kind, place.flagged && "flagged", place.missing && "missing"].filter(Boolean).join(" ");
  return html`
    <${place.missing ? "g" : "a"} class=${style} href=${place.missing ? null : link}
      transform="translate(${centre.x - BOX.width / 2} ${centre.y - BOX.height / 2})">
      <title>${name}</title>
      <rect ...${BOX} rx=${isQueue ? 6 : BOX.height / 2} />
      <text x=${BOX.width / 2} y="20">${fit(name, NAME)}</text>
      <text x=${BOX.width / 2} y="35" class="about">${place.missing ? t("does not exist") : about}</text>
    <//>`;
}

/** A line that leaves and enters each point level. @param {Point[]} points */
const curve = (points) =>
  points
    .map(({ x, y }, index) => {
      const last = points[index - 1];
      return last ? `C${(last.x + x) / 2} ${last.y} ${(last.x + x) / 2} ${y} ${x} ${y}` : `M${x} ${y}`;
    })
    .join("");

/**
 * Dagre aims at the centre of a box, which takes the arrows of a wide fan across its neighbours and their labels. So
 * they start and end at its sides, and run level through each column of labels.
 * @param {import("./layout.js").Arrow} arrow @param {Point} from @param {Point} to the centres of its boxes
 * @param {(x: number) => number} columnWidth
 */
function arrowPoints({ points, centre }, from, to, columnWidth) {
  const forward = to.x < from.x ? -1 : 1;
  // An arrow that goes back keeps clear of one that comes the other way.
  const drop = to.x > from.x ? 0 : BOX.height / 4;
  /** @param {Point} box @param {number} sign */
  const side = (box, sign) => ({ x: box.x + (sign * BOX.width) / 2, y: box.y + drop });
  /** @param {Point} point @param {number} width */
  const level = ({ x, y }, width) => [-forward, forward].map((sign) => ({ x: x + (sign * width) / 2, y }));
  const between =
    from === to
      ? level(centre, BOX.width + 2 * HEAD).reverse()
      : points.slice(1, -1).flatMap((point) => level(point, columnWidth(point.x)));
  const end = side(to, -forward);
  return [side(from, forward), ...between, { x: end.x - HEAD * forward, y: end.y }, end];
}

/** @param {Edge} edge @param {Point[]} points */
function drawLine(edge, points) {
  const [before, end] = points.slice(-2);
  const back = end.x < before.x ? HEAD : -HEAD;
  return html`
    <g class="arrow ${edge.kind} ${edge.flagged ? "flagged" : ""}">
      <path d=${curve(points)} />
      <path class="head" d="M${end.x} ${end.y}l${back} -3.5v7z" />
    </g>`;
}

/** @param {import("./layout.js").Arrow} arrow */
const drawLabel = ({ edge, centre }) =>
  edge.keys.length > 0 &&
  html`<text class="key-label" x=${centre.x} y=${centre.y + 4}><title>${edge.keys.join("\n")}</title>${labelOf(edge)}</text>`;

/** @param {import("./layout.js").Arrangement} arrangement @param {string} vhost */
function drawGroup({ boxes, arrows }, vhost) {
  const centres = new Map(boxes.map(({ place, centre }) => [place, centre]));
  const widths = new Map(boxes.map(({ centre }) => [centre.x, BOX.width]));
  for (const { edge, centre } of arrows)
    widths.set(centre.x, Math.max(widths.get(centre.x) ?? 0, labelSize(edge).width));
  const lines = arrows.map((arrow) => {
    const [from, to] = [centres.get(arrow.edge.from), centres.get(arrow.edge.to)];
    return (
      from &&
      to &&
      drawLine(
        arrow.edge,
        arrowPoints(arrow, from, to, (x) => widths.get(x) ?? 0),
      )
    );
  });
  return [
    lines,
    arrows.map(drawLabel),
    boxes.map((box) => keyed([box.place.kind, box.place.name], drawBox(box, vhost))),
  ];
}

/** Each group of connected places stands under the one before. */
export const drawing = component(
  (/** @type {{groups: import("./topology.js").Place[][], vhost: string}} */ { groups, vhost }) => {
    const arrangements = useMemo(() => groups.map((group) => arrange(group, labelSize)), [groups]);
    let bottom = PADDING;
    const drawn = arrangements.map((arrangement) => {
      const top = bottom;
      bottom += arrangement.height;
      return html`<g transform="translate(0 ${top})">${drawGroup(arrangement, vhost)}</g>`;
    });
    const width = Math.max(...arrangements.map(({ width }) => width));
    return html`<svg class="map" width=${width} height=${bottom + PADDING} role="group" aria-label=${t("Map")}>${drawn}</svg>`;
  },
);
