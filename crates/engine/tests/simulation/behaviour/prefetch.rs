//! A prefetch limit that the consumers of one channel share.

use super::*;

fn consumer_tags(events: &[Event]) -> Vec<String> {
    let tag = |event: &Event| match event.method() {
        Method::BasicDeliver { consumer_tag, .. } => Some(String::from_utf8_lossy(consumer_tag.0).into_owned()),
        _ => None,
    };
    events.iter().filter_map(tag).collect()
}

/// A client whose channel may hold one delivery.
fn with_shared_limit(rig: &mut Rig) -> usize {
    let client = rig.connect();
    rig.clients[client].set_prefetch(1, true);
    rig.events(client);
    client
}

#[test]
fn consumers_under_a_channel_wide_limit_take_turns() {
    let mut rig = Rig::new(&[]);
    let client = with_shared_limit(&mut rig);
    rig.clients[client].subscribe("q", "a", false);
    rig.clients[client].subscribe("q", "b", false);
    rig.settle();
    rig.fill("q", 6, &[]);
    let (mut events, mut tags) = (rig.events(client), Vec::new());
    while let Some(delivery) = events.first() {
        tags.extend(consumer_tags(&events));
        events = rig.ack(client, delivery);
    }
    assert_eq!(tags, ["a", "b", "a", "b", "a", "b"]);
}

#[test]
fn a_full_channel_wide_limit_holds_back_an_auto_ack_consumer() {
    let mut rig = Rig::new(&[]);
    rig.declare("other", &[]);
    let client = with_shared_limit(&mut rig);
    rig.clients[client].subscribe("q", "manual", false);
    rig.clients[client].subscribe("other", "auto", true);
    rig.settle();
    rig.fill("q", 1, &[]);
    rig.fill("other", 2, &[]);
    let events = rig.events(client);
    assert_eq!(consumer_tags(&events), ["manual"]);
    assert_eq!(consumer_tags(&rig.ack(client, &events[0])), ["auto", "auto"]);
}
