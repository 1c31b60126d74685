//! Asking the disk early for the ids of the publishes that wait behind one whose own id is being read.

use super::Connection;
use crate::context::{Context, SLICE_STEPS};
use crate::hub::Hub;
use crate::routing::{IdPattern, Needs, Origin, Plan, Sending};
use crate::session::Intake;
use crate::session::intake::Command;
use crate::storage::KeyCache;

/// How many commands are looked at in one turn, and in how many steps.
const MAX_COMMANDS: usize = 1024;
const MAX_STEPS: u64 = 4 * SLICE_STEPS;
/// A connection keeps its ids until it has no command left, so with this many it has to stop reading on.
const MAX_LOADED_KEYS: usize = 8192;

/// Whether a connection that waits for ids may read on, so that the disk and the broker both stay busy.
pub(super) fn may_load_more(keys: &KeyCache, context: &Context) -> bool {
    keys.loaded_count() < MAX_LOADED_KEYS && context.budget.is_ample()
}

impl Connection {
    /// Asks for the ids of the publishes that it has not looked at yet. If the waiting command `has_asked` for its own,
    /// what was found out about those behind it is in doubt too.
    pub(super) fn look_ahead(&mut self, has_asked: bool, intake: &mut Intake, hub: &mut Hub) {
        let may_guess = !(has_asked && intake.has_looked_at_next());
        if has_asked {
            intake.forget_looking_ahead();
        }
        let (waiter, end) = (self.link.waiter(), hub.context.steps + MAX_STEPS);
        let (mut needs, mut pattern) = (Needs::default(), None::<IdPattern>);
        for _ in 0..MAX_COMMANDS {
            let Some((number, command)) = intake.look_further() else { break };
            if let (Some(channel), Command::Publish { message, .. }) = (self.channels.get_mut(number), command)
                && message.may_have_id()
                && let Ok(exchange) = hub.admit(self.link.actor(), message, &mut channel.publisher.target)
            {
                let sending = Sending::new(exchange, message, Origin::Client);
                if let Some(pattern) = pattern.as_ref().filter(|pattern| pattern.fits(exchange, message)) {
                    hub.sender().guess_ids(pattern, message, &mut needs.keys);
                } else if let Ok(Plan::Needs(more)) = hub.sender().plan(waiter, sending, None) {
                    pattern = IdPattern::of(exchange, message, &more).filter(|_| may_guess);
                    needs.add(more);
                }
            }
            if hub.context.steps >= end {
                break;
            }
        }
        hub.keys.retain_not_recent(&mut needs.keys);
        hub.sender().request(waiter, needs);
    }
}
