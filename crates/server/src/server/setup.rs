//! What the settings mean for the core, and the definitions that a start brings.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result};
use weirmq_core::{CLUSTER_NAME, Hub, Limits, Options, Patterns, QueueType, User, VhostSpec};

use super::total_memory_bytes;
use crate::config::{self, AuthMechanism, Config, Extras, FirstStart};
use crate::definitions::{self, Import};
use crate::passwords::Passwords;

pub(super) fn limits(config: &Config, given: &config::Limits, extras: &Extras) -> Limits {
    let limits = Limits {
        transaction_cost: given.transaction_cost_limit,
        routing_cost: given.routing_cost_limit,
        argument_bytes: given.argument_memory_limit.try_into().unwrap_or(usize::MAX),
        memory_stall_timeout: given.memory_stall_timeout,
        consumers_per_channel: given.consumer_max_per_channel,
        relaxes_quorum_redeclarations: extras.relaxes_quorum_redeclarations,
        max_totals: given.max_totals,
        vhost_defaults: extras.vhost_defaults.clone(),
        ..Limits::default()
    };
    limits.within_watermark(config.memory_high_watermark.bytes(total_memory_bytes(given)))
}

pub(super) fn options(config: &Config) -> Options {
    let mechanism = |mechanism: &AuthMechanism| match mechanism {
        AuthMechanism::Plain => "PLAIN",
        AuthMechanism::AmqPlain => "AMQPLAIN",
        AuthMechanism::External => "EXTERNAL",
    };
    Options {
        max_message_bytes: config.max_message_size,
        frame_max: config.frame_max,
        channel_max: config.channel_max,
        heartbeat_s: config.heartbeat_s,
        consumer_timeout: config.consumer_timeout,
        default_queue_type: match config.default_queue_type {
            config::QueueType::Classic => QueueType::Classic,
            config::QueueType::Quorum => QueueType::Quorum,
        },
        mechanisms: config.auth_mechanisms.iter().map(mechanism).collect(),
        loopback_users: config.loopback_users.clone(),
        seed: RandomState::new().hash_one(()),
        ..Options::default()
    }
}

pub(super) fn prepare(hub: &mut Hub, is_new: bool, config: &Config) -> Result<()> {
    let imports = config.definitions_path.as_deref().map(definitions::read).transpose()?.unwrap_or_default();
    if let Some(name) = config.cluster_name.as_ref().filter(|name| *name != hub.cluster_name()) {
        hub.set_parameter(CLUSTER_NAME, Some(name.clone()));
    }
    // As in RabbitMQ, definitions that bring their own users replace the default one.
    if is_new && !imports.iter().any(Import::has_users) {
        let FirstStart { user, password, tags, vhost, configure, write, read } = config.first_start.clone();
        let vhost = hub.add_vhost(VhostSpec {
            name: vhost,
            description: "Default virtual host".to_owned(),
            ..VhostSpec::default()
        })?;
        // With any definitions RabbitMQ makes no guest, so a file that frees guest from loopback opens nothing there.
        if config.definitions_path.is_none() || password != FirstStart::default().password {
            let password_hash = Some(Passwords::hash(password.expose()));
            hub.set_user(&user, Some(User { password_hash, tags: tags.into_iter().collect(), ..User::default() }));
            hub.set_permission(vhost, &user, Some(Patterns { configure, write, read }))?;
        }
    }
    imports.iter().try_for_each(|import| import.apply(hub)).context("cannot import definitions.local.path")?;
    if hub.users().is_empty() {
        tracing::warn!("nobody can log in, since there is no user; add one to the file in definitions.local.path");
    }
    Ok(())
}
