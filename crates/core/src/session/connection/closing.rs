//! How a connection ends: at the client's wish, for an error, or with its socket.

use weirmq_wire::{Method, MethodId};

use super::{Connection, Stage};
use crate::error::{Error, Stall};
use crate::hub::Hub;

impl Connection {
    pub(super) fn agree_to_close(&mut self, hub: &mut Hub) -> Result<(), Stall> {
        if self.is_replying() {
            return Err(Stall);
        } else if self.stage != Stage::Closed {
            self.abandon(hub);
            self.link.outbox.method(0, Method::ConnectionCloseOk);
            self.stage = Stage::Dismissed;
        }
        Ok(())
    }

    /// Closes a channel for an error, or the connection if the error is its own or a grave one.
    pub(crate) fn fail(&mut self, number: u16, error: &Error, at: MethodId, hub: &mut Hub) {
        if let Some(channel) = self.channels.get_mut(&number).filter(|_| !error.code.closes_connection()) {
            channel.fail(error, at, &mut self.link, hub);
            return self.note_replies(number);
        }
        let is_silent = match self.stage {
            Stage::Closing | Stage::Dismissed | Stage::Closed => return,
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
        self.stage = Stage::Closing;
    }

    /// Lets go of everything that the connection holds.
    pub(crate) fn abandon(&mut self, hub: &mut Hub) {
        if std::mem::replace(&mut self.stage, Stage::Closed) == Stage::Open {
            hub.close_channels(&self.link.client.user, self.channels.len() as u64);
            std::mem::take(&mut self.channels)
                .into_values()
                .for_each(|mut channel| channel.abandon(&mut self.link, hub));
            hub.leave(self.link.id, &self.link.client.user, self.link.vhost);
        }
        self.link.blocked = false;
    }
}
