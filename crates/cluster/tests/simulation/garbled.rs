//! What real members have said to each other, garbled. `fuzz/fuzz_targets/peers.rs` goes further, on nightly Rust.

use std::collections::BTreeMap;

use fastrand::Rng;
use weirmq_cluster::read_peer_message;
use weirmq_simulator::Hardware;

use crate::cluster::Cluster;

const LENGTH_BYTES: usize = 4;
const ROUNDS: usize = 30_000;

/// One of each length, from a cluster that forms and then changes its leader.
fn real_messages() -> Vec<Vec<u8>> {
    let mut cluster = Cluster::new(3, 0, Hardware::new(0), None, Rng::with_seed(0));
    cluster.network.0.lock().recording = Some(Vec::new());
    cluster.form().unwrap();
    let leader = cluster.front().node;
    cluster.nodes[leader].stop();
    cluster.await_leader().unwrap();
    let writes = cluster.network.0.lock().recording.take().unwrap();
    let by_length = writes.iter().map(|write| (write.len(), write[LENGTH_BYTES..].to_vec()));
    BTreeMap::from_iter(by_length).into_values().filter(|message| !message.is_empty()).collect()
}

fn garble(message: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let at = random.usize(..=message.len());
    let inserted = match random.u8(..5) {
        0 => return message.truncate(at),
        1 => vec![random.u8(..)],
        2 => vec![random.u8(..4)],
        // The greatest number, where a length or an index may stand.
        3 => [[0xff; 9].as_slice(), &[1]].concat(),
        _ => other[random.usize(..other.len())..].to_vec(),
    };
    message.splice(at..message.len().min(at + random.usize(..3)), inserted);
}

#[test]
fn a_garbled_peer_message_is_read_or_refused_without_a_panic() {
    let (messages, mut random) = (real_messages(), Rng::with_seed(0));
    assert!(messages.len() > 20 && messages.iter().all(|message| read_peer_message(message)));
    let read = (0..ROUNDS).filter(|_| {
        let mut message = random.choice(&messages).unwrap().clone();
        for _ in 0..random.u8(1..4) {
            garble(&mut message, random.choice(&messages).unwrap(), &mut random);
        }
        read_peer_message(&message)
    });
    let read = read.count();
    assert!((ROUNDS / 100..ROUNDS * 99 / 100).contains(&read), "{read} of {ROUNDS} are read, which shows little");
}
