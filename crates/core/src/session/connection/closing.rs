//! How a connection ends: at the client's wish, for an error, or with its socket.

use weirmq_wire::{Method, MethodId};

use super::{Connection, Stage};
use crate::error::Error;
use crate::hub::Hub;
use crate::session::Leftovers;
use crate::wait::{Wait, Waiter};

impl Connection {
    /// Answers `connection.close`, once its confirms are sent and all that it held is back.
    pub(super) fn agree_to_close(&mut self, hub: &mut Hub) -> Result<(), Wait> {
        for channel in self.replying.iter().filter_map(|number| self.channels.get(number)) {
            channel.require_replies_sent(&self.link, hub)?;
        }
        if self.stage == Stage::Closed {
            return Ok(());
        }
        self.abandon(hub);
        if !self.link.leftovers.is_empty() {
            self.stage = Stage::Leaving;
            return Err(Wait::CleanUp(self.link.id));
        }
        self.link.outbox.method(0, Method::ConnectionCloseOk);
        self.stage = Stage::CloseAnswered;
        Ok(())
    }

    /// Closes a channel for an error, or the connection if the error is its own or a grave one.
    pub(crate) fn fail(&mut self, number: u16, error: &Error, at: MethodId, hub: &mut Hub) {
        if let Some(channel) = self.channels.get_mut(&number).filter(|_| !error.code.closes_connection()) {
            channel.fail(error, at, &mut self.link, hub);
            return self.note_replies(number);
        }
        let is_silent = match self.stage {
            Stage::Closing | Stage::Leaving | Stage::CloseAnswered | Stage::Closed => return,
            Stage::Greeting => true,
            Stage::Starting(_) | Stage::LoggingIn(_) => !self.link.client.hears_refused_login,
            Stage::Tuning(_) | Stage::Opening | Stage::Open => false,
        };
        tracing::warn!(
            user = ?self.link.client.user,
            peer = %self.link.peer.address,
            error = ?error.to_string(),
            "closing a connection"
        );
        self.flush(hub);
        self.abandon(hub);
        if !is_silent {
            self.say_goodbye(error, at);
        }
    }

    /// Asks the client to close, and takes nothing more from it.
    pub(crate) fn say_goodbye(&mut self, error: &Error, at: MethodId) {
        let close = Method::ConnectionClose {
            reply_code: error.code as u16,
            reply_text: &error.to_string(),
            class_id: at.class,
            method_id: at.method,
        };
        self.link.outbox.method(0, close);
        self.channels.clear();
        self.link.forget_block();
        self.stage = Stage::Closing;
    }

    /// Lets go of everything that the connection holds.
    fn abandon(&mut self, hub: &mut Hub) {
        if std::mem::replace(&mut self.stage, Stage::Closed) == Stage::Open {
            let link = &mut self.link;
            hub.context.activity.connections_closed += 1;
            hub.context.activity.channels_closed += self.channels.len() as u64;
            hub.open_connections.close_channels(&link.client.user, self.channels.len() as u64);
            hub.open_connections.leave(link.id, &link.client.user, link.vhost);
            for mut channel in std::mem::take(&mut self.channels).into_values() {
                hub.context.steps += 2;
                channel.abandon(link, hub);
            }
            link.listed.clear();
            link.leftovers.add_exclusive_queues();
            link.leftovers.clean_up(hub);
        }
        self.link.forget_block();
    }

    /// Its socket is closed. Returns what is yet to be cleaned up.
    /// After a stop, what it holds is left as it is, so that no attempt is counted and no queue deleted.
    pub(crate) fn disconnect(mut self, has_stopped: bool, hub: &mut Hub) -> Leftovers {
        if !has_stopped {
            self.abandon(hub);
        }
        self.link.release_memory(&mut hub.context);
        hub.forget(Waiter::Command(self.link.id));
        hub.forget(Waiter::Replies(self.link.id));
        self.link.leftovers
    }
}
