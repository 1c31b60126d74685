// The answers of the HTTP API, as far as the console reads them. docs/http-api.md explains the fields.

type Table = Record<string, unknown>;
type Rate = { rate: number };
type Stats = { publish_details?: Rate; deliver_get_details?: Rate; ack_details?: Rate };
type Named = { vhost: string; name: string };
type Page<T> = { items: T[]; next: string | null; scanned?: number; count?: number };
type NumberedPage<T> = { items: T[]; filtered_count: number };

interface User {
  name: string;
  tags: string[];
}
interface Vhost {
  name: string;
  description?: string;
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
}
interface Queue extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  paused?: boolean;
  arguments: Table;
  effective_policy_definition?: Table;
  messages?: number;
  messages_ready?: number;
  messages_unacknowledged?: number;
  messages_retrying?: number;
  message_bytes?: number;
  consumers?: number;
  oldest_message_age_ms?: number | null;
  message_stats?: Stats;
  consumer_details?: Consumer[];
}
interface Consumer {
  consumer_tag: string;
  prefetch_count: number;
  ack_required: boolean;
  active: boolean;
  channel_details: { name?: string; connection_name?: string };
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
  message_stats?: Stats;
  messages_scheduled?: number;
  queue_totals?: { messages_ready?: number; messages_unacknowledged?: number };
  object_totals: { queues: number; consumers: number; connections: number };
}
interface BrokerNode {
  mem_used: number;
  mem_limit: number;
  disk_free: number;
  disk_free_limit: number;
  uptime: number;
}
interface Content {
  routing_key: string;
  properties: Table & { headers?: Table };
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
}
interface QueuedMessage extends Content {
  position: number;
  state: "ready" | "unacknowledged" | "retrying";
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
}
interface ScheduledCount {
  vhost: string;
  exchange: string;
  count: number;
}
interface DueCounts {
  from: number;
  step_ms: number;
  counts: number[];
  later: number;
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
  skipped: { key: string; policy: string; reason: string }[];
}
type SettingSource = "argument" | "policy" | "operator_policy" | "override" | "default";
type SkipReason = "no_target" | "several_targets" | "target_full" | "unacknowledged";
interface Job {
  id: string;
  kind: "replay" | "discard";
  vhost: string;
  queue: string;
  user: string;
  dry_run: boolean;
  state: "running" | "done" | "cancelled" | "failed";
  error: string | null;
  started_at: number;
  total: number;
  scanned: number;
  moved: number;
  skipped: number;
  targets: Record<string, number>;
  skipped_by: Partial<Record<SkipReason, number>>;
}
type Cause =
  | "healthy"
  | "no_consumers"
  | "consumers_stuck"
  | "consumers_slow"
  | "prefetch_too_low"
  | "redelivery_loop"
  | "rate_limited"
  | "in_flight_limited"
  | "hot_key"
  | "paused";
interface Diagnosis {
  cause: Cause;
  drain_ms: number | null;
  suggested_consumers: number | null;
  suggested_prefetch: number | null;
  evidence: {
    messages_ready: number;
    messages_unacknowledged: number;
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
