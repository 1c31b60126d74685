//! The subcommands that manage a running broker over HTTP.

mod backup;
mod bindings;
mod cluster;
mod connections;
mod definitions;
mod exchanges;
mod files;
mod impact;
mod jobs;
mod outcomes;
mod permissions;
mod policies;
mod publish;
mod queues;
mod scheduled;
mod session;
mod status;
pub(crate) mod table;
mod tail;
mod trace;
mod transfer;
mod users;
mod vhosts;

use anyhow::Result;
use clap::{Args, Subcommand};
use session::Session;
pub(super) use session::Target;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show a broker's load, its alarms and the queues that need attention
    #[command(after_help = status::EXAMPLES)]
    Status(Target),
    /// Show, add and remove a cluster's members, change its leader, or recover from a lost majority
    #[command(after_help = cluster::EXAMPLES)]
    Cluster(Group<cluster::Action>),
    /// List, declare, pause, browse, replay and diagnose queues and streams
    #[command(after_help = queues::EXAMPLES)]
    Queues(Group<queues::Action>),
    /// List, declare and delete exchanges
    #[command(after_help = exchanges::EXAMPLES)]
    Exchanges(Group<exchanges::Action>),
    /// List, add and delete bindings
    #[command(after_help = bindings::EXAMPLES)]
    Bindings(Group<bindings::Action>),
    /// List and close client connections
    #[command(after_help = connections::EXAMPLES)]
    Connections(Group<connections::Action>),
    /// List, add, change and delete users
    #[command(after_help = users::EXAMPLES)]
    Users(Group<users::Action>),
    /// List, add and delete virtual hosts
    #[command(after_help = vhosts::EXAMPLES)]
    Vhosts(Group<vhosts::Action>),
    /// List, set and clear what users may do in a vhost
    #[command(after_help = permissions::EXAMPLES)]
    Permissions(Group<permissions::Action>),
    /// List, set and delete policies
    #[command(after_help = policies::EXAMPLES)]
    Policies(Group<policies::Action>),
    /// Export or import users, vhosts, queues, exchanges, bindings and policies
    #[command(after_help = definitions::EXAMPLES)]
    Definitions(One<definitions::Options>),
    /// Copy a running broker or cluster to a directory, with its messages
    #[command(after_help = backup::EXAMPLES)]
    Backup(One<backup::Options>),
    /// Publish a message, now, later or repeatedly
    #[command(after_help = publish::EXAMPLES)]
    Publish(One<publish::Options>),
    /// Print messages as they reach a queue or an exchange, without taking them
    #[command(after_help = tail::EXAMPLES)]
    Tail(One<tail::Options>),
    /// List, cancel, reschedule and release scheduled messages
    #[command(after_help = scheduled::EXAMPLES)]
    Scheduled(Group<scheduled::Action>),
    /// Show what has happened to a message, or turn a vhost's trace on or off
    #[command(after_help = trace::EXAMPLES)]
    Trace(One<trace::Options>),
    /// List, watch and cancel replays and discards
    #[command(after_help = jobs::EXAMPLES)]
    Jobs(Group<jobs::Action>),
}

// The actions on one kind of object. Given none, it lists them.
#[derive(Args)]
pub(super) struct Group<A: Subcommand> {
    #[command(subcommand)]
    action: Option<A>,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub(super) struct One<O: Args> {
    #[command(flatten)]
    options: O,
    #[command(flatten)]
    target: Target,
}

pub(super) fn run(command: Command) -> Result<()> {
    match command {
        Command::Status(target) => status::run(&target.open()?),
        Command::Cluster(Group { action, target }) => cluster::run(target, action),
        Command::Queues(Group { action, target }) => queues::run(&target.open()?, action),
        Command::Exchanges(Group { action, target }) => exchanges::run(&target.open()?, action),
        Command::Bindings(Group { action, target }) => bindings::run(&target.open()?, action),
        Command::Connections(Group { action, target }) => connections::run(&target.open()?, action),
        Command::Users(Group { action, target }) => users::run(&target.open()?, action),
        Command::Vhosts(Group { action, target }) => vhosts::run(&target.open()?, action),
        Command::Permissions(Group { action, target }) => permissions::run(&target.open()?, action),
        Command::Policies(Group { action, target }) => policies::run(&target.open()?, action),
        Command::Definitions(One { options, target }) => definitions::run(&target.open()?, options),
        Command::Backup(One { options, target }) => backup::run(&target.open()?, &options),
        Command::Publish(One { options, target }) => publish::run(&target.open()?, &options),
        Command::Tail(One { options, target }) => tail::run(&target.open()?, &options),
        Command::Scheduled(Group { action, target }) => scheduled::run(&target.open()?, action),
        Command::Trace(One { options, target }) => trace::run(&target.open()?, &options),
        Command::Jobs(Group { action, target }) => jobs::run(&target.open()?, action),
    }
}
