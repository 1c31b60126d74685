// Arranges the map in columns, so that messages flow from left to right.

/** @typedef {import("./topology.js").Place} Place */
/** @typedef {{column: number, row: number}} Cell */

/** Each place before those it leads to, with loops broken where they close. @param {Place[]} group */
function flowOrder(group) {
  const unseen = new Set(group);
  /** @type {Place[]} */
  const order = [];
  /** @param {Place} place */
  function visit(place) {
    if (!unseen.delete(place)) return;
    for (const { to } of place.out.toReversed()) visit(to);
    order.push(place);
  }
  const fedByDeadLetters = (/** @type {Place} */ place) => place.in.some(({ kind }) => kind === "dead-letter");
  group.filter((place) => !place.in.length).forEach(visit);
  group.filter((place) => place.kind === "exchange" && !fedByDeadLetters(place)).forEach(visit);
  group.forEach(visit);
  return order.reverse();
}

/** @param {Place[]} group @param {number} top the first free row @param {Map<Place, Cell>} cells */
function placeGroup(group, top, cells) {
  /** @type {Set<string>} */
  const occupied = new Set();
  for (const place of flowOrder(group)) {
    const sources = place.in.flatMap(({ from }) => cells.get(from) ?? []);
    const column = Math.max(place.kind === "queue" ? 1 : 0, ...sources.map((source) => source.column + 1));
    let row = sources.length ? Math.floor(sources.reduce((sum, source) => sum + source.row, 0) / sources.length) : top;
    while (occupied.has(`${column} ${row}`)) row += 1;
    occupied.add(`${column} ${row}`);
    cells.set(place, { column, row });
  }
}

/** @param {Place[][]} groups */
export function layOut(groups) {
  /** @type {Map<Place, Cell>} */
  const cells = new Map();
  const extent = (/** @type {keyof Cell} */ axis) => Math.max(-1, ...[...cells.values()].map((cell) => cell[axis])) + 1;
  for (const group of groups) placeGroup(group, extent("row"), cells);
  return { cells, columns: extent("column"), rows: extent("row") };
}
