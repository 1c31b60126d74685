// The answers of the HTTP API, as far as the console reads them. docs/http-api.md explains the fields.

type Table = Record<string, unknown>;
/** A value under the name of its AMQP type, such as `{"i32": 7}`. */
type TypedValue = Record<string, unknown>;
type TypedTable = Record<string, TypedValue>;
type Rate = { rate: number };
type Stats = { publish_details?: Rate; deliver_get_details?: Rate; ack_details?: Rate };
type Named = { vhost: string; name: string };
type Page<T> = { items: T[]; next: string | null; scanned?: number; count?: number };
type NumberedPage<T> = { items: T[]; filtered_count: number };

/** An error, or a warning. */
interface Refusal {
  error?: string;
  reason: string;
  code?: string;
  params?: Record<string, string>;
}
interface Setting {
  subject: "queue" | "exchange" | "binding" | "message";
  name: string;
  policy_key: string | null;
  type: "integer" | "milliseconds" | "number" | "boolean" | "text" | "choice" | "any";
  choices: string[] | null;
}
type MessageKind = "ready" | "retrying" | "unacknowledged" | "kept" | "displaced" | "scheduled" | "requeued";
type ObjectKind = "queues" | "exchanges" | "bindings" | "connections" | "consumers" | "policies" | "permissions";
interface Impact {
  token: string;
  refusal: Refusal | null;
  totals: Record<ObjectKind | `messages_${MessageKind}`, number>;
  queues: (Named &
    Partial<Impact["totals"]> & { why: "named" | "in_vhost" | "exclusive" | "auto_delete" | "emptied" })[];
  exchanges: Impact["queues"];
  connections: (Named & { client_name: string | null })[];
}
interface Routing {
  outcome: "queued" | "scheduled" | "duplicate" | "unroutable" | "full" | "cancelled" | "nothing_to_cancel" | "replied";
  queue_count: number;
  queues: string[];
  full: string[];
  duplicates: { name: string }[];
  held: { exchange: string; due: number; has_route: boolean }[];
  replaced: boolean;
  schedule_outcome?: "cancelled" | "released" | "unknown" | null;
}
interface DeadLetterRoute {
  queue: string;
  exchange: string;
  routing_key: string | null;
  at_least_once: boolean;
  problem: "missing_exchange" | "missing_queue" | "unbound" | "no_match" | "cycle" | "target_full" | null;
}
interface User {
  name: string;
  tags: string[];
}
interface Vhost {
  name: string;
  description?: string;
  /** The firehose. */
  tracing?: boolean;
  messages?: number;
}
interface Permission {
  user: string;
  vhost: string;
  configure: string;
  write: string;
  read: string;
}
interface Policy extends Named {
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Table;
}
interface Exchange extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Table;
  policy?: string | null;
  messages_scheduled?: number;
  delays: boolean;
  alternate_exchange: string | null;
}
interface Queue extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  paused?: boolean;
  paused_until?: number | null;
  retry_after?: (RetryAfter & { queue: string }) | null;
  key_count?: number | null;
  largest_key?: LargestKey | null;
  first_offset?: number;
  next_offset?: number;
  arguments: Table;
  messages?: number;
  messages_ready?: number;
  messages_unacknowledged?: number;
  messages_retrying?: number;
  messages_kept?: number;
  message_bytes?: number;
  consumers?: number;
  oldest_message_age_ms?: number | null;
  message_stats?: Stats;
  consumer_details?: Consumer[];
}
interface RetryAfter {
  until: number;
  user: string;
  peer: string;
}
interface FairKey {
  /** Empty for the messages without one, and null for keys that share a turn. */
  key: string | null;
  messages_ready: number;
  messages_retrying: number;
  messages_unacknowledged: number;
  oldest_message_age_ms: number | null;
  rate_limit: number | null;
  max_in_flight: number | null;
  paused: boolean;
  held_back: boolean;
  overrides: { "rate-limit"?: number; "max-in-flight"?: number; paused?: boolean };
  retry_after: RetryAfter | null;
}
type LargestKey = Pick<FairKey, "key" | "messages_ready">;
type KeyPage = Page<FairKey> & { key_count?: number; complete?: boolean };
interface Consumer {
  consumer_tag: string;
  prefetch_count: number;
  ack_required: boolean;
  active: boolean;
  messages_unacknowledged: number;
  held_ms: number | null;
  offset?: number | null;
  lag?: number | null;
  channel_details: { name?: string; connection_name?: string; client_name?: string | null };
}
interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Table;
  properties_key: string;
}
interface Connection extends Named {
  user: string;
  state?: string;
  channels?: number;
  ssl?: boolean;
  connected_at: number;
  client_properties?: { connection_name?: unknown; product?: unknown };
}
interface Overview {
  node: string;
  message_stats?: Stats;
  messages_scheduled?: number;
  messages_in_streams?: number;
  queue_totals?: { messages_ready?: number; messages_unacknowledged?: number };
  object_totals: { queues: number; consumers: number; connections: number };
}
interface BrokerNode {
  name: string;
  mem_alarm: boolean;
  disk_free_alarm: boolean;
  mem_used: number;
  mem_limit: number;
  disk_free: number;
  disk_free_limit: number;
  uptime: number;
}
interface ClusterNode {
  name: string;
  address: string | null;
  role: "leader" | "follower" | "learner";
  standby: boolean;
  running: boolean;
  state: "ok" | "down" | "joining" | "behind" | "cut_off";
  cannot_reach: string[];
  lag_bytes: number | null;
  clock_skew_ms: number | null;
  /** The console adds these. Of a node that is down, they are only its name. */
  figures?: Partial<BrokerNode>;
}
interface Election {
  term: number;
  leader: string;
  at: number;
}
interface Cluster {
  node: string;
  leader: string | null;
  state: "ok" | "degraded" | "no_leader";
  spare_nodes: number;
  nodes: ClusterNode[];
  elections: Election[];
}
interface Content {
  routing_key: string;
  properties: Table & { headers?: TypedTable };
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
}
interface QueuedMessage extends Content {
  position: number;
  offset?: number | null;
  fairness_key?: string | { base64: string };
  /** Only in a search of a whole vhost. */
  queue?: string;
  state: "ready" | "unacknowledged" | "retrying" | "kept";
  replayed: boolean;
  exchange: string;
  enqueued_at: number;
  deadline: number | null;
  delivery_count: number;
  origin: string | null;
  reason: string | null;
}
interface ScheduledMessage extends Content {
  id: string | null;
  due: number;
  has_route?: boolean;
  rule: Rule | null;
}
interface Rule {
  every_ms: number | null;
  cron: string | null;
  timezone: string | null;
  until: number | null;
  next_times: number[];
}
interface TraceSettings {
  enabled: boolean;
  keep_ms?: number;
  max_bytes?: number;
  pattern?: string;
  bytes?: number;
}
interface TraceEvent {
  at: number;
  event:
    | "scheduled"
    | "rescheduled"
    | "cancelled"
    | "released"
    | "enqueued"
    | "duplicate"
    | "unroutable"
    | "refused"
    | "delivered"
    | "returned"
    | "acknowledged"
    | "dead_lettered"
    | "dropped"
    | "replayed"
    | "discarded";
  queue: string | null;
  exchange: string;
  routing_key: string | null;
  message_id: string | null;
  correlation_id: string | null;
  schedule_id: string | null;
  deduplication_id: string | null;
  reason: string | null;
  attempt: number | null;
  due: number | null;
  user: string | null;
  peer: string | null;
  channel: number | null;
  consumer_tag: string | null;
}
type TraceGap = { from: number; until: number };
type Whereabouts = Pick<TraceEvent, "queue" | "exchange" | "due" | "message_id"> & {
  state: QueuedMessage["state"] | "scheduled" | "stored";
};
type Story = Page<TraceEvent> & {
  reaches_back_to: number;
  gaps: TraceGap[];
  partial: boolean;
  now?: Whereabouts[] | null;
};
interface ScheduledCount {
  vhost: string;
  exchange: string;
  count: number;
}
interface DueCounts {
  counts: number[];
  later: number;
  exact: boolean;
}
interface DeathGroup {
  origin: string | null;
  reason: string | null;
  count: number;
  first: number;
  last: number;
}
interface QueueSettings {
  items: { key: string; value: unknown; source: SettingSource; policy: string | null }[];
  skipped: { key: string; policy: string }[];
  overrides: { "rate-limit"?: number; "rate-period"?: number };
  pace: Pace | null;
  warnings: Refusal[];
}
interface Pace {
  limit: number;
  period_ms: number;
  source: SettingSource | "group";
  policy: string | null;
  group: string | null;
  queue: string | null;
}
type SettingSource = "argument" | "policy" | "operator_policy" | "override" | "default";
type SkipReason = "no_target" | "several_targets" | "target_full" | "unacknowledged" | "kept";
interface Job {
  id: string;
  kind: "replay" | "discard";
  vhost: string;
  queue: string;
  user: string;
  dry_run: boolean;
  state: "running" | "done" | "cancelled" | "failed";
  error: string | null;
  error_code: Omit<Refusal, "reason"> | null;
  started_at: number;
  total: number;
  scanned: number;
  moved: number;
  skipped: number;
  gone: number;
  filters: Table;
  positions: number | null;
  to: string | null;
  limit: number | null;
  rate: number | null;
  targets: Record<string, number>;
  skipped_by: Partial<Record<SkipReason, number>>;
}
type Cause =
  | "healthy"
  | "no_consumers"
  | "dead_letters_kept"
  | "dead_letters_parked"
  | "consumers_stuck"
  | "consumers_slow"
  | "prefetch_too_low"
  | "redelivery_loop"
  | "rate_limited"
  | "in_flight_limited"
  | "hot_key"
  | "paused"
  | "retry_after"
  | "keys_limited"
  | "readers_behind";
interface StuckConsumer {
  consumer_tag: string;
  connection_name: string;
  client_name: string | null;
  messages_unacknowledged: number;
  held_ms: number;
}
interface Diagnosis {
  cause: Cause;
  drain_ms: number | null;
  suggested_consumers: number | null;
  suggested_prefetch: number | null;
  evidence: {
    messages_ready: number;
    messages_unacknowledged: number;
    messages_retrying: number;
    messages_kept: number;
    wait_queue: boolean;
    dead_letter_route: DeadLetterRoute | null;
    stuck_consumer_count: number;
    stuck_consumers: StuckConsumer[];
    consumers: number;
    prefetch: number | null;
    publish_rate: number;
    deliver_rate: number;
    ack_rate: number;
    redeliver_rate: number;
    rate_limit: number | null;
    max_in_flight: number | null;
    hot_key: string | null;
    scaling_helped: boolean | null;
    paused_until: number | null;
    retry_after: (RetryAfter & { queue: string; key: string | null }) | null;
    held_key_count: number;
    key_count: number | null;
    largest_key: LargestKey | null;
    all_keys_held_back: boolean;
    stream: { largest_lag: number; slowest_reader: string | null } | null;
  };
}
type Measure =
  | "messages_ready"
  | "messages_unacknowledged"
  | "oldest_message_age_ms"
  | "publish_rate"
  | "deliver_rate"
  | "ack_rate"
  | "redeliver_rate";
type Samples = Record<Measure, (number | null)[]> & { time: number[] };
