//! Builds a [`Config`] from files, variables and flags, and remembers where each value came from.

use std::net::SocketAddr;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};

use super::sheet::{Setting, Sheet, Source};
use super::values::{Endpoint, Value};
use super::{Config, Extras, Limits, keys, syntax, unknown};

/// Collects settings. Each one given beats those given before it.
#[derive(Default)]
pub struct Loader {
    sheet: Sheet,
    /// The HTTP listener, if its flag gave a port alone. The keys cannot say that.
    dual_stack_http: Option<SocketAddr>,
}

/// The outcome of loading.
#[derive(Debug)]
pub struct Loaded {
    /// The settings, typed.
    pub config: Config,
    /// The same as keys and text, with their sources.
    pub settings: Vec<Setting>,
    /// What was ignored, or looks like a mistake.
    pub warnings: Vec<String>,
}

impl Loader {
    /// Reads a file, or the `*.conf` files of a directory in order of name.
    pub fn path(&mut self, path: &Path) -> Result<()> {
        let unreadable = || format!("cannot read the configuration {}", path.display());
        if !path.is_dir() {
            let text = fs::read_to_string(path).with_context(unreadable)?;
            return self.text(path, &text, &|name| env::var(name).ok());
        }
        let files = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<_> = files.with_context(unreadable)?;
        files.retain(|file| file.is_file() && file.extension().is_some_and(|extension| extension == "conf"));
        files.sort();
        files.iter().try_for_each(|file| self.path(file))
    }

    pub(super) fn text(&mut self, path: &Path, text: &str, variables: syntax::Variables<'_>) -> Result<()> {
        syntax::read(&mut self.sheet, path, text, variables)
    }

    /// Sets one key.
    pub fn set(&mut self, key: &str, value: &str, source: Source) {
        // `family = none` in a file would otherwise beat a member of that family given here.
        if let Some((family, _)) = key.rsplit_once('.') {
            self.sheet.remove(family);
            self.sheet.remove(&format!("{family}.listener"));
        }
        self.sheet.insert(key, value.to_owned(), source);
    }

    /// Sets one key from `key=value`.
    pub fn assign(&mut self, assignment: &str, source: Source) -> Result<()> {
        let (key, value) = syntax::split(assignment).with_context(|| source.to_string())?;
        self.set(&key, value, source);
        Ok(())
    }

    /// Makes `address` the only AMQP listener without TLS.
    pub fn amqp_listen(&mut self, address: &str, source: Source) {
        self.sheet.clear("listeners.tcp");
        self.set("listeners.tcp.default", address, source);
    }

    /// Makes `address` the HTTP listener without TLS.
    pub fn http_listen(&mut self, address: &str, source: Source) -> Result<()> {
        let endpoint = Endpoint::parse(address)
            .map_err(|expected| anyhow!("{source}: the address must be {expected}, got {address:?}"))?;
        let address = endpoint.address();
        self.dual_stack_http = matches!(endpoint, Endpoint::Port(_)).then_some(address);
        self.set("management.tcp.ip", &address.ip().to_string(), source.clone());
        self.set("management.tcp.port", &address.port().to_string(), source);
        Ok(())
    }

    /// Checks everything that was given.
    pub fn finish(self) -> Result<Loaded> {
        Ok(self.finish_all()?.0)
    }

    /// The same, with the settings that are not in [`Config`].
    #[doc(hidden)]
    pub fn finish_all(mut self) -> Result<(Loaded, Limits, Extras)> {
        let mut extras = Extras::default();
        let config = keys::read(&mut self.sheet, &mut extras)?;
        let limits = keys::limits(&mut self.sheet)?;
        keys::extras(&mut self.sheet, &mut extras)?;
        extras.dual_stack.extend(self.dual_stack_http);
        unknown::judge(&mut self.sheet)?;
        Ok((Loaded { config, settings: self.sheet.settings, warnings: self.sheet.warnings }, limits, extras))
    }
}
