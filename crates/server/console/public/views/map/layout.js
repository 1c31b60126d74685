// Has dagre arrange the map, so that messages flow from left to right and every label has room of its own.

import { Graph, layout } from "../../vendor/dagre/dagre.js";

/** @typedef {import("./topology.js").Place} Place */
/** @typedef {import("./topology.js").Edge} Edge */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{width: number, height: number}} Size */
/** `centre` is that of a box, or of an arrow's label. @typedef {{place: Place, centre: Point}} Box */
/** @typedef {{edge: Edge, points: Point[], centre: Point}} Arrow */
/** @typedef {Size & {boxes: Box[], arrows: Arrow[]}} Arrangement */

export const BOX = { width: 168, height: 46 };
const SPACING = { nodesep: 22, edgesep: 10, ranksep: 64, marginx: 24, marginy: 11 };

/** Dagre breaks a loop where it closes, so the places at which messages enter come first. @param {Place} place */
function layoutOrder(place) {
  if (!place.in.length) return 0;
  return place.kind === "exchange" && !place.in.some(({ kind }) => kind === "dead-letter") ? 1 : 2;
}

/** @param {Place[]} group @param {(edge: Edge) => Size} labelSize @returns {Arrangement} */
export function arrange(group, labelSize) {
  const places = group.toSorted((a, b) => layoutOrder(a) - layoutOrder(b));
  // Dagre keeps its nodes in plain objects, where a name such as "constructor" would go astray.
  const ids = new Map(places.map((place, index) => [place, `place ${index}`]));
  const idOf = (/** @type {Place} */ place) => ids.get(place) ?? "";
  const edges = places.flatMap((place) => place.out.filter(({ to }) => ids.has(to)));
  const graph = new Graph({ multigraph: true }).setGraph({ rankdir: "LR", align: "UL", ...SPACING });
  for (const place of places) graph.setNode(idOf(place), { ...BOX });
  for (const edge of edges)
    graph.setEdge(idOf(edge.from), idOf(edge.to), { ...labelSize(edge), labelpos: "c" }, edge.kind);
  layout(graph);
  return {
    width: graph.graph().width,
    height: graph.graph().height,
    boxes: places.map((place) => ({ place, centre: graph.node(idOf(place)) })),
    arrows: edges.map((edge) => {
      const { points, x, y } = graph.edge(idOf(edge.from), idOf(edge.to), edge.kind);
      return { edge, points, centre: { x, y } };
    }),
  };
}
