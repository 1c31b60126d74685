// Turns a vhost's exchanges, queues and bindings into a graph, and marks the mistakes that the broker finds in it.

import { isBuiltIn } from "../../lib/api.js";

/** @typedef {"queue" | "exchange"} Kind */
/** @typedef {{kind: Kind, name: string, type?: string, messages?: number, missing?: boolean, flagged?: boolean, out: Edge[], in: Edge[]}} Place */
/** @typedef {{from: Place, to: Place, kind: "binding" | "dead-letter" | "alternate", keys: string[], flagged?: boolean}} Edge */

/** @param {{exchanges: Exchange[], queues: Queue[], bindings: Binding[], routes: DeadLetterRoute[]}} vhost */
export function topology({ exchanges, queues, bindings, routes }) {
  /** @type {Map<string, Place>} */
  const places = new Map();

  /** @param {Kind} kind @param {string} name @param {Partial<Place>} known */
  function place(kind, name, known = { missing: true }) {
    const found = places.get(`${kind} ${name}`) ?? { kind, name, out: [], in: [], ...known };
    places.set(`${kind} ${name}`, found);
    return found;
  }

  /** @param {Edge["kind"]} kind @param {Place} from @param {Place} to @param {string | null} key */
  function connect(kind, from, to, key) {
    // Looking through the shorter list keeps a fanout to thousands of queues quick.
    const near = from.out.length < to.in.length ? from.out : to.in;
    let edge = near.find((edge) => edge.from === from && edge.to === to && edge.kind === kind);
    if (!edge) {
      edge = { from, to, kind, keys: [] };
      from.out.push(edge);
      to.in.push(edge);
    }
    if (key) edge.keys.push(key);
    return edge;
  }

  const undelayed = exchanges.filter((exchange) => "x-delayed-type" in exchange.arguments && !exchange.delays);
  for (const { name, type } of exchanges) place("exchange", name, { type });
  for (const { name } of undelayed) place("exchange", name).flagged = true;
  for (const { name, messages = 0, messages_kept = 0 } of queues)
    place("queue", name, { messages: messages + messages_kept });
  for (const { source, destination, destination_type, routing_key } of bindings) {
    if (source) connect("binding", place("exchange", source), place(destination_type, destination), routing_key);
  }
  for (const { name, alternate_exchange: alternate } of exchanges) {
    if (alternate) connect("alternate", place("exchange", name), place("exchange", alternate), null);
  }
  for (const { queue, exchange, routing_key: key, problem } of routes) {
    // The default exchange leads straight to the queue that the key names.
    const direct = exchange === "" && key !== null;
    const target = direct ? place("queue", key) : place("exchange", exchange);
    const edge = connect("dead-letter", place("queue", queue), target, direct ? null : key);
    if (problem) edge.flagged = target.flagged = true;
  }
  const isIdleBuiltIn = (/** @type {Place} */ place) =>
    place.kind === "exchange" && isBuiltIn(place.name) && !place.in.length && !place.out.length;
  return {
    places: [...places.values()].filter((place) => !isIdleBuiltIn(place)),
    undelayed,
    broken: routes.filter(({ problem }) => problem),
  };
}

/**
 * The groups of connected places that contain `starts`, nearest first, as far as `limits` allow in all.
 * @param {Place[]} starts @param {{places: number, edges: number}} limits
 */
export function groupsAround(starts, limits) {
  /** @type {Set<Place>} */
  const taken = new Set();
  let edges = 0;
  const neighbours = (/** @type {Place} */ place) => [
    ...place.out.map(({ to }) => to),
    ...place.in.map(({ from }) => from),
  ];
  /** @param {Place} place */
  function take(place) {
    if (taken.has(place) || taken.size >= limits.places || edges >= limits.edges) return false;
    taken.add(place);
    edges += neighbours(place).filter((other) => taken.has(other)).length;
    return true;
  }
  /** @type {Place[][]} */
  const groups = [];
  for (const start of starts) {
    if (!take(start)) continue;
    const group = [start];
    for (const place of group) group.push(...neighbours(place).filter(take));
    groups.push(group);
  }
  return groups;
}
