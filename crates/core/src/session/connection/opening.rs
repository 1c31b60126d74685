//! A connection's stages from the greeting to `connection.open-ok`.

use weirmq_wire::{Method, MethodId, PROTOCOL_HEADER};

use super::{Connection, Stage};
use crate::error::{Error, refuse};
use crate::hub::Hub;
use crate::session::Link;
use crate::session::handshake::{self, Login};

impl Connection {
    pub(super) fn greet(&mut self, is_ours: bool, hub: &Hub) {
        self.stage = if is_ours { Stage::Starting(hub.now().uptime) } else { Stage::Closed };
        match is_ours {
            true => handshake::write_start(hub, &self.link.peer, self.link.outbox.frames()),
            false => self.link.outbox.frames().extend(PROTOCOL_HEADER),
        }
    }

    pub(super) fn continue_handshake(&mut self, method: Method<'_>, hub: &mut Hub) -> Result<Option<Login>, Error> {
        let Link { id, client, peer, outbox, vhost, .. } = &mut self.link;
        match (&self.stage, method) {
            (Stage::Starting(asked), Method::ConnectionStartOk { client_properties, mechanism, response, .. }) => {
                client.note_answer(*asked, hub.now().uptime);
                let password = client.introduce(client_properties, mechanism, response, peer, hub.options())?;
                let hash = hub.users().get(&client.user).and_then(|user| user.password_hash.clone());
                self.stage = Stage::LoggingIn(hash.clone());
                match password {
                    Some(password) => return Ok(Some(Login { password, hash })),
                    None => self.log_in(true, hub),
                }
            }
            (Stage::Tuning(asked), Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                client.note_answer(*asked, hub.now().uptime);
                client.tune(channel_max, frame_max, heartbeat, hub.options())?;
                outbox.set_frame_max(client.frame_max);
                self.stage = Stage::Opening;
            }
            (Stage::Opening, Method::ConnectionOpen { virtual_host }) => {
                *vhost = hub.open_connections.enter(*id, &client.user, virtual_host, &hub.access)?;
                hub.context.activity.connections_opened += 1;
                self.stage = Stage::Open;
                outbox.method(0, Method::ConnectionOpenOk);
            }
            (Stage::Open, Method::ConnectionUpdateSecret { .. }) => outbox.method(0, Method::ConnectionUpdateSecretOk),
            _ => refuse!(ChannelError, "unexpected method in connection state: {}", method.name()),
        }
        Ok(None)
    }

    /// Takes in whether the password was right.
    pub(crate) fn log_in(&mut self, verified: bool, hub: &mut Hub) {
        let Stage::LoggingIn(hash) = &self.stage else { return };
        let Link { client, peer, outbox, .. } = &mut self.link;
        let is_current = hub.users().get(&client.user).is_some_and(|user| user.password_hash == *hash);
        if let Err(error) =
            if verified && is_current { client.check_user(peer, hub) } else { Err(client.refused_login("")) }
        {
            hub.context.activity.logins_refused += 1;
            return self.fail(0, &error, MethodId::default(), hub);
        }
        hub.context.activity.logins_accepted += 1;
        let options = hub.options();
        outbox.method(
            0,
            Method::ConnectionTune {
                channel_max: options.channel_max,
                frame_max: options.frame_max,
                heartbeat: options.heartbeat_s,
            },
        );
        self.stage = Stage::Tuning(hub.now().uptime);
    }
}
