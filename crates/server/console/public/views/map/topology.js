// Turns a vhost's exchanges, queues and bindings into a graph, and finds the mistakes in it.

/** @typedef {"queue" | "exchange"} Kind */
/** @typedef {{kind: Kind, name: string, type?: string, messages?: number, missing?: boolean, flagged?: boolean, out: Edge[], in: Edge[]}} Place */
/** @typedef {{from: Place, to: Place, kind: "binding" | "dead-letter" | "alternate", keys: string[]}} Edge */
/** @typedef {{kind: "missing_exchange" | "missing_queue" | "unbound" | "not_delayed", place: Place}} Problem */

/** An argument wins over a policy. @param {Queue} queue @param {string} key */
function setting(queue, key) {
  const value = queue.arguments[`x-${key}`] ?? queue.effective_policy_definition?.[key];
  return typeof value === "string" ? value : null;
}

/** @param {Exchange} exchange */
const onlyLooksDelayed = ({ type, arguments: given }) =>
  "x-delayed-type" in given && type !== "x-delayed-message" && !given["x-delayed-exchange"];

/** @param {{exchanges: Exchange[], queues: Queue[], bindings: Binding[], policies: Policy[]}} vhost */
export function topology({ exchanges, queues, bindings, policies }) {
  /** @type {Map<string, Place>} */
  const places = new Map();
  /** @type {Problem[]} */
  const problems = [];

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
  }

  /** @param {Problem["kind"]} kind @param {Place} place */
  function flag(kind, place) {
    place.flagged = true;
    problems.push({ kind, place });
  }

  for (const { name, type } of exchanges) place("exchange", name, { type });
  for (const { name, messages } of queues) place("queue", name, { messages });
  for (const { source, destination, destination_type, routing_key } of bindings) {
    if (source) connect("binding", place("exchange", source), place(destination_type, destination), routing_key);
  }
  for (const exchange of exchanges) {
    const from = place("exchange", exchange.name);
    const policy = policies.find(({ name }) => name === exchange.policy);
    const alternate = exchange.arguments["alternate-exchange"] ?? policy?.definition["alternate-exchange"];
    if (typeof alternate === "string" && alternate) connect("alternate", from, place("exchange", alternate), null);
    if (onlyLooksDelayed(exchange)) flag("not_delayed", from);
  }
  for (const queue of queues) {
    const [exchange, key] = [setting(queue, "dead-letter-exchange"), setting(queue, "dead-letter-routing-key")];
    if (exchange === null) continue;
    // The default exchange leads straight to the queue that the key names.
    const direct = exchange === "" && key !== null;
    connect(
      "dead-letter",
      place("queue", queue.name),
      direct ? place("queue", key) : place("exchange", exchange),
      direct ? null : key,
    );
  }
  for (const target of places.values()) {
    if (!target.in.some(({ kind }) => kind === "dead-letter")) continue;
    if (target.missing) flag(target.kind === "queue" ? "missing_queue" : "missing_exchange", target);
    else if (target.kind === "exchange" && target.name && !target.out.length) flag("unbound", target);
  }
  const builtIn = (/** @type {Place} */ { kind, name }) =>
    kind === "exchange" && (name === "" || name.startsWith("amq."));
  return {
    places: [...places.values()].filter((place) => place.in.length || place.out.length || !builtIn(place)),
    problems,
  };
}

/**
 * The groups of connected places that contain `starts`, nearest first, `limit` places in all.
 * @param {Place[]} starts @param {number} limit
 */
export function groupsAround(starts, limit) {
  /** @type {Set<Place>} */
  const taken = new Set();
  /** @type {Place[][]} */
  const groups = [];
  for (const start of starts) {
    if (taken.has(start) || taken.size >= limit) continue;
    const group = [start];
    taken.add(start);
    for (const place of group) {
      for (const next of [...place.out.map(({ to }) => to), ...place.in.map(({ from }) => from)]) {
        if (taken.has(next) || taken.size >= limit) continue;
        taken.add(next);
        group.push(next);
      }
    }
    groups.push(group);
  }
  return groups;
}
