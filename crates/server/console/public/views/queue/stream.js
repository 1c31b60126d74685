// The figures of a stream: its extent, and how far its readers are behind.

import { bytes, count, duration, rate } from "../../lib/format.js";
import { t } from "../../lib/i18n.js";
import { stats } from "../../ui/parts.js";

/** @param {Queue} stream @param {Diagnosis["evidence"]} evidence */
export const streamFigures = (stream, { consumers, publish_rate, stream: readers }) =>
  stats([
    [t("Stored"), count(stream.messages)],
    [t("First offset"), stream.first_offset],
    [t("Next offset"), stream.next_offset],
    [t("Readers"), count(consumers), consumers > 0 && t("at most {n} behind", { n: readers?.largest_lag ?? 0 })],
    [t("Published"), rate(publish_rate)],
    [t("Oldest message"), duration(stream.oldest_message_age_ms)],
    [t("Size"), bytes(stream.message_bytes)],
  ]);
