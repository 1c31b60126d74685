//! Between the core's types and the store's. The server and the simulator both cross here.

#![expect(deprecated, reason = "the core cuts its state in one piece, which only the first interface takes")]

use std::sync::Arc;

use weirmq_core::{Answer, Cut, Item, KeyEntry, Message, Options, Read, Recovering, StreamCut, TimerKey, Timestamp};
use weirmq_store::{self as store, Checkpoint, Disk, Mark, Reader, Store};

/// Opens the store, and replays it into a broker.
pub fn recover(disk: Arc<dyn Disk>, sizes: store::Options, options: Options) -> store::Result<(Recovering, Store)> {
    let mut broker = Recovering::new(options);
    let store = store::open(disk, sizes, &mut |bytes| broker.replay(bytes).map_err(|error| error.to_string()))?;
    Ok((broker, store))
}

/// Answers a read. Damage is an answer; after any other error the read may be tried again.
pub fn answer(reader: &Reader, read: &Read) -> store::Result<Answer> {
    let answer = match read {
        Read::Items { stream, ranges, max_bytes } => reader.items(stream.0, ranges, *max_bytes).map(|items| {
            let item = |item: store::Item| {
                Some(Item {
                    sequence: item.position,
                    enqueued: Timestamp(item.enqueued_ms),
                    message: Message::from_stored(item.payload)?,
                })
            };
            items.into_iter().map(item).collect::<Option<_>>().map(Answer::Items)
        }),
        Read::Timers { stream, from, max_bytes, .. } => {
            reader.timers(stream.0, stored_key(*from), *max_bytes).map(|(timers, next)| {
                let timer = |timer: store::Timer| match timer.payload {
                    Some(payload) => Some((core_key(timer.key), Some(Message::from_stored(payload)?))),
                    None => Some((core_key(timer.key), None)),
                };
                Some(Answer::Timers(timers.into_iter().map(timer).collect::<Option<_>>()?, next.map(core_key)))
            })
        }
        Read::Keys { keys, .. } => reader.keys(keys).map(|values| {
            let entry = |(value, expires_ms)| KeyEntry { value, expires: Timestamp(expires_ms) };
            Some(Answer::Keys(values.into_iter().map(|value| value.map(entry)).collect()))
        }),
    };
    match answer {
        Ok(answer) => Ok(answer.unwrap_or_else(|| Answer::Damaged("a stored message is malformed".to_owned()))),
        Err(error) if error.is_damage() => Ok(Answer::Damaged(error.to_string())),
        Err(error) => Err(error),
    }
}

/// The checkpoint for a cut, whose last batch ends at `mark`.
pub fn checkpoint(cut: Cut, mark: Mark) -> Checkpoint {
    let Cut { at, state, streams, keys, key_scopes } = cut;
    let stream =
        |StreamCut { id, live, timers_from, items, timers }| store::Stream {
            id: id.0,
            live,
            timers_from: timers_from.map(stored_key),
            items: Box::new(items.map(|item| store::Item {
                position: item.sequence,
                enqueued_ms: item.enqueued.0,
                payload: item.message.into_stored(),
            })),
            timers: Box::new(timers.map(|(key, message)| store::Timer {
                key: stored_key(key),
                payload: message.map(Message::into_stored),
            })),
        };
    let keys =
        keys.map(|(key, entry)| store::KeyWrite { key, value: entry.value, expires_ms: entry.expires.0 }).collect();
    Checkpoint { mark, now_ms: at.0, state, streams: streams.into_iter().map(stream).collect(), keys, key_scopes }
}

fn stored_key(key: TimerKey) -> store::TimerKey {
    store::TimerKey { due_ms: key.due.0, position: key.sequence, note: key.note }
}

fn core_key(key: store::TimerKey) -> TimerKey {
    TimerKey { due: Timestamp(key.due_ms), sequence: key.position, note: key.note }
}
