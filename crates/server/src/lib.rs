//! The WeirMQ server: configuration, listeners, TLS, definitions, the HTTP API, metrics and the console.
//!
//! This crate is internal. All that it exports is for the `weirmq` command, and may change in any release.

mod binding_walk;
#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod console;
mod definitions;
mod forms;
#[doc(hidden)]
pub mod http;
mod listener;
#[doc(hidden)]
pub mod logging;
mod memory;
mod monitor;
#[doc(hidden)]
pub mod names;
mod node;
#[doc(hidden)]
pub mod passwords;
mod route;
mod server;
#[doc(hidden)]
pub mod survivor;
#[doc(hidden)]
pub mod tls;
mod walk;

#[doc(hidden)]
pub use weirmq_engine as engine;

#[doc(hidden)]
pub use self::definitions::preview_definitions;
#[doc(hidden)]
pub use self::forms::policies::takes_milliseconds;

/// Runs the broker until it is told to stop.
#[doc(hidden)]
pub fn serve(config: config::Config, limits: config::Limits, extras: config::Extras) -> anyhow::Result<()> {
    server::serve(config, limits, extras, start_http)
}

/// The AMQP side and the HTTP side meet only here.
fn start_http(current: &node::CurrentNode) -> server::HttpHandler {
    let sites = http::Sites::start(current.clone());
    std::sync::Arc::new(move |client| sites.spawn(client))
}
