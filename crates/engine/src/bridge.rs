//! Between the core's types and the store's. The server and the simulator both cross here.

use std::sync::Arc;
use std::{iter, mem};

use weirmq_core::{
    Answer, Checkpoint, Coverage, Item, Key, KeyEntry, Message, ReadRequest, Recovering, SeriesCut, TimerKey, Timestamp,
};
use weirmq_store::{self as store, Disk, Mark, Reader, Recovered, Store, Update};

/// The key of the state under which a cluster keeps its note. It sorts after all of the broker's.
pub(crate) const NOTE_KEY: &[u8] = &[0xff];

/// Opens the store, and replays it into a broker.
pub fn recover(disk: Arc<dyn Disk>, sizes: store::Options, broker: &mut Recovering) -> store::Result<Store> {
    store::recover(disk, sizes, &mut |recovered| replay(recovered, broker))
}

pub(crate) fn replay(recovered: Recovered<'_>, broker: &mut Recovering) -> Result<(), String> {
    let applied = match recovered {
        Recovered::Entry { key: NOTE_KEY, .. } => Ok(()),
        Recovered::Entry { key, value } => broker.restore(key, value),
        Recovered::Records(records) => broker.replay(records),
    };
    applied.map_err(|error| error.to_string())
}

pub(crate) fn attach_note(checkpoint: &mut Checkpoint, note: Vec<u8>) {
    let state = mem::replace(&mut checkpoint.state, Box::new(iter::empty()));
    checkpoint.state = Box::new(state.chain([(NOTE_KEY.to_vec(), Some(note))]));
}

/// Answers a read. Damage is an answer; after any other error the read may be tried again.
pub fn answer(reader: &Reader, read: &ReadRequest) -> store::Result<Answer> {
    let answer = match read {
        ReadRequest::Items { series, ranges, max_bytes } => reader.items(series.0, ranges, *max_bytes).map(|items| {
            let item = |item: store::Item| {
                Some(Item {
                    sequence: item.position,
                    enqueued: Timestamp(item.enqueued_ms),
                    message: Message::from_stored(item.payload)?,
                })
            };
            items.into_iter().map(item).collect::<Option<_>>().map(Answer::Items)
        }),
        ReadRequest::Timers { series, from, max_bytes, .. } => {
            reader.timers(series.0, stored_key(*from), *max_bytes).map(|(timers, next)| {
                let timer = |timer: store::Timer| match timer.payload {
                    Some(payload) => Some((core_key(timer.key), Some(Message::from_stored(payload)?))),
                    None => Some((core_key(timer.key), None)),
                };
                Some(Answer::Timers(timers.into_iter().map(timer).collect::<Option<_>>()?, next.map(core_key)))
            })
        }
        ReadRequest::Keys { keys, .. } => {
            reader.find_keys(&Vec::from_iter(keys.iter().map(Key::as_stored))).map(|values| {
                let entry = |(value, expires_ms)| KeyEntry { value, expires: Timestamp(expires_ms) };
                Some(Answer::Keys(values.into_iter().map(|value| value.map(entry)).collect()))
            })
        }
    };
    match answer {
        Ok(answer) => Ok(answer.unwrap_or_else(|| Answer::Damaged("a stored message is malformed".to_owned()))),
        Err(error) if error.is_damage() => Ok(Answer::Damaged(error.to_string())),
        Err(error) => Err(error),
    }
}

/// What the store makes of a checkpoint whose last batch ends at `mark`.
pub fn update(
    Checkpoint { at, state, series, keys, coverage }: Checkpoint,
    mark: Mark,
) -> Update<impl Iterator<Item = store::Series>, impl Iterator<Item = store::KeyWrite>> {
    let keys = keys.map(|(key, entry)| store::KeyWrite { key, value: entry.value, expires_ms: entry.expires.0 });
    Update {
        mark,
        now_ms: at.0,
        state: state.collect(),
        series: series.map(stored_series),
        keys,
        coverage: match coverage {
            Coverage::Changes { dropped_scopes } => store::Coverage::Changes { dropped_scopes },
            Coverage::Everything { live_scopes } => store::Coverage::Everything { live_scopes },
        },
    }
}

/// One series' share of an update.
pub fn stored_series(SeriesCut { id, live, timers_from, items, timers }: SeriesCut) -> store::Series {
    let item = |item: Item| store::Item {
        position: item.sequence,
        enqueued_ms: item.enqueued.0,
        payload: item.message.into_stored(),
    };
    let timer = |(key, message): (TimerKey, Option<Message>)| store::Timer {
        key: stored_key(key),
        payload: message.map(Message::into_stored),
    };
    store::Series {
        id: id.0,
        live,
        timers_from: timers_from.map(stored_key),
        items: Box::new(items.map(item)),
        timers: Box::new(timers.map(timer)),
    }
}

fn stored_key(key: TimerKey) -> store::TimerKey {
    store::TimerKey { due_ms: key.due.0, position: key.sequence, note: key.note }
}

fn core_key(key: store::TimerKey) -> TimerKey {
    TimerKey { due: Timestamp(key.due_ms), sequence: key.position, note: key.note }
}
