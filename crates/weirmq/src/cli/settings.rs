//! The flags and variables that describe a broker, and `weirmq config`, which shows their outcome.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::json;
use weirmq_server::config::{Extras, Limits, Loaded, Loader, Source};

use super::output::{self, safe};

/// Variables without a flag, and their keys. A flag's value would show in the list of processes. A later one wins.
const VARIABLES: [(&str, &str); 9] = [
    ("RABBITMQ_DEFAULT_USER", "default_user"),
    ("RABBITMQ_DEFAULT_PASS", "default_pass"),
    ("RABBITMQ_DEFAULT_VHOST", "default_vhost"),
    ("WEIRMQ_DEFAULT_LISTENERS", "default_listeners"),
    ("WEIRMQ_DEFAULT_USER", "default_user"),
    ("WEIRMQ_DEFAULT_PASS", "default_pass"),
    ("WEIRMQ_DEFAULT_VHOST", "default_vhost"),
    ("WEIRMQ_CLUSTER_SECRET", "cluster.secret"),
    ("WEIRMQ_CLUSTER_SECRET_FILE", "cluster.secret_file"),
];
const PASSWORD_FILE_VARIABLE: &str = "WEIRMQ_DEFAULT_PASS_FILE";

#[derive(Args)]
pub(super) struct Flags {
    /// A file in rabbitmq.conf's syntax, or a directory of *.conf files; may be repeated
    #[arg(long, short, env = "WEIRMQ_CONFIG", value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Where messages and definitions are stored [default: weirmq-data]
    #[arg(long, env = "WEIRMQ_DATA_DIR", value_name = "DIR")]
    data_dir: Option<String>,
    /// Address for AMQP [default: 127.0.0.1:5672]
    #[arg(long, env = "WEIRMQ_AMQP_LISTEN", value_name = "ADDR")]
    amqp_listen: Option<String>,
    /// Address for the API, the console and metrics [default: 127.0.0.1:15672]
    #[arg(long, env = "WEIRMQ_HTTP_LISTEN", value_name = "ADDR")]
    http_listen: Option<String>,
    /// This node's name in a cluster, whose secret is in WEIRMQ_CLUSTER_SECRET or WEIRMQ_CLUSTER_SECRET_FILE
    #[arg(long, env = "WEIRMQ_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// Address for the other nodes [default: this node's in --cluster-peers]
    #[arg(long, env = "WEIRMQ_CLUSTER_LISTEN", value_name = "HOST:PORT")]
    cluster_listen: Option<String>,
    /// Every node of the cluster, this one included
    #[arg(long, env = "WEIRMQ_CLUSTER_PEERS", value_name = "NAME=HOST:PORT,...")]
    cluster_peers: Option<String>,
    /// debug, info, warning, error or none [default: info]
    #[arg(long, env = "WEIRMQ_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<String>,
    /// text or json [default: text]
    #[arg(long, env = "WEIRMQ_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<String>,
    /// Any key of the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Flags {
    /// Defaults, then files, then variables, then flags.
    pub(super) fn load(&self) -> Result<(Loaded, Limits, Extras)> {
        let mut loader = Loader::default();
        self.config.iter().try_for_each(|path| loader.path(path))?;
        read_variables(&mut loader)?;
        if let Some((address, source)) = given(&self.amqp_listen, "--amqp-listen", "WEIRMQ_AMQP_LISTEN") {
            loader.amqp_listen(address, source);
        }
        if let Some((address, source)) = given(&self.http_listen, "--http-listen", "WEIRMQ_HTTP_LISTEN") {
            loader.http_listen(address, source)?;
        }
        for (key, given) in [
            ("data_dir", given(&self.data_dir, "--data-dir", "WEIRMQ_DATA_DIR")),
            ("cluster.node_name", given(&self.node_name, "--node-name", "WEIRMQ_NODE_NAME")),
            ("cluster.listen", given(&self.cluster_listen, "--cluster-listen", "WEIRMQ_CLUSTER_LISTEN")),
            ("cluster.peers", given(&self.cluster_peers, "--cluster-peers", "WEIRMQ_CLUSTER_PEERS")),
            ("log.console.level", given(&self.log_level, "--log-level", "WEIRMQ_LOG_LEVEL")),
            ("log.console.formatter", given(&self.log_format, "--log-format", "WEIRMQ_LOG_FORMAT")),
        ] {
            if let Some((value, source)) = given {
                loader.set(key, value, source);
            }
        }
        self.set.iter().try_for_each(|assignment| loader.assign(assignment, Source::Flag("--set")))?;
        loader.finish_all()
    }
}

/// A value that clap took from either a flag or its variable, and which of the two it was.
fn given<'a>(value: &'a Option<String>, flag: &'static str, variable: &'static str) -> Option<(&'a str, Source)> {
    let value = value.as_deref()?;
    let from_variable = env::var_os(variable).is_some_and(|text| text == value);
    Some((value, if from_variable { Source::Variable(variable) } else { Source::Flag(flag) }))
}

fn read_variables(loader: &mut Loader) -> Result<()> {
    for (variable, key) in VARIABLES {
        match env::var(variable) {
            // RabbitMQ takes an empty one as unset.
            Ok(value) if value.is_empty() && variable.starts_with("RABBITMQ_") => {}
            Ok(value) => loader.set(key, &value, Source::Variable(variable)),
            Err(env::VarError::NotPresent) => {}
            Err(env::VarError::NotUnicode(_)) => bail!("the variable {variable} is not UTF-8"),
        }
    }
    if let Some(path) = env::var_os(PASSWORD_FILE_VARIABLE) {
        let text = fs::read_to_string(&path)
            .with_context(|| format!("cannot read {}, which {PASSWORD_FILE_VARIABLE} names", path.display()))?;
        let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        loader.set("default_pass", password, Source::Variable(PASSWORD_FILE_VARIABLE));
    }
    Ok(())
}

#[derive(Args)]
#[command(after_help = "Examples:
  weirmq config --config /etc/rabbitmq/rabbitmq.conf
  weirmq config --set heartbeat=30 --json")]
pub(super) struct Options {
    #[command(flatten)]
    flags: Flags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(options: &Options) -> Result<()> {
    let (Loaded { settings, warnings, .. }, ..) = options.flags.load()?;
    warnings.iter().for_each(|warning| output::warn(safe(warning)));
    if options.json {
        let entries = settings.iter().map(|s| json!({"key": s.key, "value": s.value, "source": s.source.to_string()}));
        return output::json(&entries.collect());
    }
    settings.iter().try_for_each(|setting| {
        let assignment = match &setting.value {
            Some(value) => format!("{} = {value}", setting.key),
            None => format!("# {} is not shown", setting.key),
        };
        output::line(safe(&format!("{assignment:<52} # {}", setting.source)))
    })
}
