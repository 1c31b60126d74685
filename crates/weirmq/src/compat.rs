//! Paths that this library exports so that programs which use them go on compiling. Nothing is added here.

/// The broker's settings.
pub mod config {
    pub use weirmq_server::config::{
        AuthMechanism, CertLogin, Config, FirstStart, Listeners, Loaded, Loader, Log, LogFormat, QueueType, Secret,
        Setting, Source, Threshold, TlsOptions, TlsVersion,
    };
}

/// The web console's files.
pub mod console {
    pub use weirmq_server::console::router;
}

/// The broker's threads.
pub mod engine {
    /// Between the core's types and the store's.
    pub mod bridge {
        #![allow(deprecated, reason = "these take the first release's types")]

        use std::sync::Arc;

        use weirmq_core::{Answer, Cut, Options, Read, Recovering};
        use weirmq_server::engine::bridge;
        use weirmq_store::{self as store, Checkpoint, Disk, KeyWrite, Mark, Reader, Store};

        /// Opens the store, and replays it into a broker.
        #[deprecated(note = "use the engine")]
        pub fn recover(
            disk: Arc<dyn Disk>,
            sizes: store::Options,
            options: Options,
        ) -> store::Result<(Recovering, Store)> {
            let mut broker = Recovering::new(options);
            let store = bridge::recover(disk, sizes, &mut broker)?;
            Ok((broker, store))
        }

        /// Answers a read.
        #[deprecated(note = "use the engine")]
        pub fn answer(reader: &Reader, read: &Read) -> store::Result<Answer> {
            bridge::answer(reader, &read.clone().into())
        }

        /// The checkpoint for a cut, whose last batch ends at `mark`.
        #[deprecated(note = "use the engine")]
        pub fn checkpoint(Cut { at, state, streams, keys, key_scopes }: Cut, mark: Mark) -> Checkpoint {
            let streams = streams.into_iter().map(bridge::stored_series).collect();
            let keys = keys.map(|(key, entry)| KeyWrite { key, value: entry.value, expires_ms: entry.expires.0 });
            Checkpoint { mark, now_ms: at.0, state, streams, keys: keys.collect(), key_scopes }
        }
    }
}

/// The HTTP API.
pub mod http {
    pub use weirmq_server::http::route_table;
}

/// Log lines.
pub mod logging {
    pub use weirmq_server::logging::init;
}

/// Password hashes.
pub mod passwords {
    pub use weirmq_server::passwords::{ImportError, Passwords, export, import};
}

/// TLS for the listeners.
pub mod tls {
    pub use weirmq_server::tls::{Handshake, PeerCertificate, Tls, TlsStream, provider, reload_on_hangup};
}
