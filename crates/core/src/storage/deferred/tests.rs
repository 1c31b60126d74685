use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;

use crate::ids::SeriesId;
use crate::message::Parts;
use crate::queue::Reason;
use crate::storage::outline;
use crate::storage::record::Record;
use crate::{Actor, Broker, Declaration, Now, Options, Recovering, Timestamp, VhostSpec};

const ROUND_BYTES: usize = 8 << 10;

/// Two followers of a leader that has declared two queues, and a lane of each queue.
fn followers() -> ([Broker; 2], [SeriesId; 2]) {
    let options = Options { fresh_budget_bytes: 8 * ROUND_BYTES, ..Options::default() };
    let (mut leader, mut batch) = (Recovering::new(options.clone()).start(Now::default()), Vec::new());
    let hub = leader.hub_mut();
    let actor = Actor::system(hub.put_vhost(VhostSpec { name: "/".to_owned(), ..VhostSpec::default() }));
    let lanes = ["a", "b"].map(|name| {
        hub.declare_queue(actor, Declaration { name, durable: true, ..Declaration::default() }).unwrap();
        hub.vhost(actor.vhost).unwrap().queue(name).unwrap().series(0)
    });
    leader.take_batch(&mut batch);
    let mut followers = [(); 2].map(|()| Recovering::new(options.clone()).follow());
    for follower in &mut followers {
        follower.replay(&batch.clone().into()).unwrap();
    }
    (followers, lanes)
}

fn encoded(record: &Record<'_>) -> Bytes {
    let mut bytes = Vec::new();
    record.append_to(&mut bytes);
    bytes.into()
}

fn arrival(series: &[SeriesId], body: &[u8]) -> Bytes {
    let message = Parts { body, ..Parts::default() }.assemble();
    encoded(&Record::Enqueued { at: Timestamp(body.len() as u64), series: series.into(), message: message.as_stored() })
}

/// The positions and sums, and each message with its time of arrival.
fn contents(follower: &mut Broker) -> (Vec<String>, Vec<(Timestamp, Vec<u8>)>) {
    follower.check().unwrap();
    let facts = outline(follower.hub()).facts;
    let items = follower.begin_checkpoint().series.flat_map(|series| series.items);
    (facts, items.map(|item| (item.enqueued, item.message.body().to_vec())).collect())
}

#[test]
fn deferring_ends_in_the_same_state_as_applying_each_record() {
    for seed in 0..200 {
        let (mut random, ([mut deferring, mut eager], lanes)) = (Rng::with_seed(seed), followers());
        // Of each lane, the next sequence number, and the sizes of its messages.
        let mut model = [(); 2].map(|()| (0, BTreeMap::<u64, u64>::new()));
        for _ in 0..20 {
            let mut batch = Vec::new();
            for _ in 0..random.usize(..30) {
                let (place, body) = (random.usize(..2), vec![random.u8(..); random.usize(..200)]);
                let (series, (next, sizes)) = (lanes[place], &mut model[place]);
                let some = sizes.keys().nth(random.usize(..3).min(random.usize(..3))).copied();
                let record = match (random.u8(..100), some) {
                    (0..20, Some(first)) => {
                        let gone = (first..).take(random.usize(1..9)).map_while(|sequence| sizes.remove(&sequence));
                        let (count, bytes) = gone.fold((0, 0), |(count, all), bytes| (count + 1, all + bytes));
                        encoded(&Record::Removed { series, first, count, bytes })
                    }
                    (20, Some(sequence)) if sizes[&sequence] > 0 => {
                        let bytes = sizes.insert(sequence, 0).unwrap();
                        encoded(&Record::Died { series, sequence, reason: Reason::Rejected, bytes })
                    }
                    (21, _) => {
                        *next += 3;
                        encoded(&Record::Skipped { series, next: *next })
                    }
                    (22..26, _) => encoded(&Record::DeliveryMark { series, below: *next }),
                    (chance, _) => {
                        let places = if chance == 26 { 0..2 } else { place..place + 1 };
                        for (next, sizes) in &mut model[places.clone()] {
                            sizes.insert(*next, body.len() as u64);
                            *next += 1;
                        }
                        arrival(&lanes[places], &body)
                    }
                };
                eager.replay(&record).unwrap();
                eager.finish_replay();
                batch.extend(record);
            }
            deferring.replay(&batch.into()).unwrap();
        }
        deferring.finish_replay();
        let (facts, messages) = contents(&mut eager);
        assert_eq!(messages.len(), model.iter().map(|(_, sizes)| sizes.len()).sum::<usize>());
        assert!(contents(&mut deferring) == (facts, messages), "seed {seed}");
    }
}

#[test]
fn a_batch_is_let_go_after_two_rounds_and_before_a_checkpoint_or_a_promotion() {
    let ends: [fn(&mut Broker, SeriesId); 3] = [
        |follower, other| (0..2).for_each(|_| follower.replay(&arrival(&[other], &[0; ROUND_BYTES])).unwrap()),
        |follower, _| drop(follower.begin_checkpoint()),
        |follower, _| _ = follower.lead(),
    ];
    for end in ends {
        let ([mut follower, _], [lane, other]) = followers();
        let (batch, ready) =
            (arrival(&[lane], b"kept"), |of: &Broker| of.hub().queue(lane.queue()).unwrap().depth().ready);
        follower.replay(&batch).unwrap();
        assert_eq!((ready(&follower), batch.is_unique()), (0, false));
        end(&mut follower, other);
        assert_eq!((ready(&follower), batch.is_unique()), (1, true));
    }
}
