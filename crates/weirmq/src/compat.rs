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
        pub use weirmq_server::engine::bridge::{answer, checkpoint, recover};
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
