//! The settings of a connection: the URL's, then the `PG*` variables, then the defaults.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::{self, Options, malformed};
use super::{password_file, tls};
use crate::error::{Error, ErrorKind, Result};

/// The options of libpq that we take, each with its variable and its default.
const LIBPQ_OPTIONS: [(&str, &str, &str); 23] = [
    ("host", "PGHOST", ""),
    ("hostaddr", "PGHOSTADDR", ""),
    ("port", "PGPORT", "5432"),
    ("dbname", "PGDATABASE", ""),
    ("user", "PGUSER", ""),
    ("password", "PGPASSWORD", ""),
    ("passfile", "PGPASSFILE", ""),
    ("options", "PGOPTIONS", ""),
    ("application_name", "PGAPPNAME", "secateur"),
    ("connect_timeout", "PGCONNECT_TIMEOUT", "10"),
    ("keepalives", "", ""),
    ("keepalives_idle", "", "30"),
    ("keepalives_interval", "", "10"),
    ("keepalives_count", "", "3"),
    ("tcp_user_timeout", "", "60000"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", ""),
    ("channel_binding", "PGCHANNELBINDING", ""),
    ("sslmode", "PGSSLMODE", ""),
    ("sslnegotiation", "PGSSLNEGOTIATION", ""),
    ("sslrootcert", "PGSSLROOTCERT", ""),
    ("sslcert", "PGSSLCERT", ""),
    ("sslkey", "PGSSLKEY", ""),
];
const OWN_OPTIONS: [(&str, &str); 4] =
    [("schema", "secateur"), ("pool_size", "16"), ("reply_timeout", "120"), ("reconnect_timeout", "30")];
/// Where Debian's server and the upstream build put their sockets.
const SOCKET_FOLDERS: &str = "/var/run/postgresql,/tmp";
/// The server cuts a longer name, which could make two stores one.
const MAX_NAME_BYTES: usize = 63;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Reading,
    Writing,
}

pub(crate) struct Settings {
    pub(super) driver: Config,
    pub(super) tls: MakeRustlsConnect,
    pub(crate) purpose: Purpose,
    /// The URL without its password and options.
    pub(crate) shown: PathBuf,
    pub(crate) schema: String,
    pub(super) pool_size: usize,
    /// For all hosts together.
    pub(super) connect_timeout: Duration,
    pub(super) reply_timeout: Duration,
    pub(super) reconnect_timeout: Duration,
}

impl Settings {
    pub(crate) fn read(url: &str, purpose: Purpose) -> Result<Self> {
        let mut options = with_defaults(url)?;
        let servers = servers(&options)?;
        let user = options.get("user").cloned().or(env::var("USER").ok()).unwrap_or_default();
        let database = options.get("dbname").unwrap_or(&user).clone();
        let password_file =
            options.remove("passfile").map(PathBuf::from).or(env::home_dir().map(|it| it.join(".pgpass")));
        if let Some(file) = password_file.filter(|_| !options.contains_key("password")) {
            let password = servers.iter().find_map(|(host, port)| {
                let host = if host.starts_with('/') { "localhost" } else { host };
                password_file::look_up(&file, [host, &port.to_string(), &database, &user])
            });
            options.extend(password.map(|password| ("password".into(), password)));
        }
        if servers.len() > 1 && purpose == Purpose::Writing {
            options.entry("target_session_attrs".into()).or_insert("read-write".into());
        }
        let schema = options.remove("schema").unwrap_or_default();
        if schema.len() > MAX_NAME_BYTES || schema.contains(char::is_control) {
            return Err(malformed(format_args!("must name a schema of at most {MAX_NAME_BYTES} bytes of plain text")));
        }
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let unless_zero = |given: u32| seconds(if given == 0 { u32::from(u16::MAX) } else { given });
        let connect_timeout = unless_zero(number(options.get("connect_timeout"), "connect_timeout")?);
        let mut own = |name| number::<u32>(options.remove(name).as_ref(), name);
        let pool_size = own("pool_size")?.max(1) as usize;
        let reply_timeout = unless_zero(own("reply_timeout")?);
        let reconnect_timeout = seconds(own("reconnect_timeout")?);
        let tls = tls::configure(&mut options, servers.iter().all(|(host, _)| host.starts_with('/')))?;
        let addresses = Vec::from_iter(servers.iter().map(|(host, port)| format!("{host}:{port}"))).join(",");
        let in_schema = if schema == OWN_OPTIONS[0].1 { String::new() } else { format!("?schema={schema}") };
        Ok(Self {
            driver: for_driver(options)?,
            tls,
            purpose,
            shown: format!("postgresql://{user}@{addresses}/{database}{in_schema}").into(),
            schema,
            pool_size,
            connect_timeout: connect_timeout.saturating_mul(servers.len() as u32),
            reply_timeout,
            reconnect_timeout,
        })
    }
}

fn with_defaults(url: &str) -> Result<Options> {
    let known = LIBPQ_OPTIONS.map(|(name, ..)| name).into_iter().chain(OWN_OPTIONS.map(|(name, _)| name));
    let known = Vec::from_iter(known);
    let mut options = url::parse(url, &known)?;
    // These ask for nothing but what we do anyway.
    options.retain(|name, value| match name.as_str() {
        "client_encoding" | "fallback_application_name" => false,
        "gssencmode" => value == "require",
        _ => true,
    });
    if let Some(name) = options.keys().find(|name| !known.contains(&name.as_str())) {
        // After a password with an unescaped `&`, the name would be the rest of that password.
        let named = if options.contains_key("password") { String::new() } else { format!(" ({name:?})") };
        return Err(Error::new(ErrorKind::InvalidInput, format!("the URL of the store has an unknown option{named}"))
            .with_hint(format!("the options are: {}", known.join(", "))));
    }
    let defaults = LIBPQ_OPTIONS.into_iter().chain(OWN_OPTIONS.map(|(name, default)| (name, "", default)));
    for (name, variable, default) in defaults {
        let value = env::var(variable).ok().filter(|value| !value.is_empty()).unwrap_or(default.to_owned());
        if !value.is_empty() {
            options.entry(name.to_owned()).or_insert(value);
        }
    }
    if !options.contains_key("hostaddr") {
        options.entry("host".into()).or_insert(SOCKET_FOLDERS.into());
    }
    Ok(options)
}

/// Each host with its port. A single port serves all hosts.
fn servers(options: &Options) -> Result<Vec<(String, u16)>> {
    let list = |name| options.get(name).into_iter().flat_map(|list| list.split(',')).map(str::to_owned);
    let ports = list("port").map(|port| if port.is_empty() { Ok(5432) } else { number(Some(&port), "port") });
    let ports = ports.collect::<Result<Vec<u16>>>()?;
    let hosts = list(if options.contains_key("host") { "host" } else { "hostaddr" });
    Ok(hosts.zip(ports.into_iter().cycle()).collect())
}

fn number<T: FromStr>(text: Option<&String>, name: &str) -> Result<T> {
    text.and_then(|text| text.trim().parse().ok())
        .ok_or_else(|| malformed(format_args!("needs a whole number as its {name}")))
}

/// The driver knows libpq's options, but has another name for one and another unit for another.
fn for_driver(mut options: Options) -> Result<Config> {
    let milliseconds: u64 = number(options.get("tcp_user_timeout"), "tcp_user_timeout")?;
    options.insert("tcp_user_timeout".into(), milliseconds.div_ceil(1000).to_string());
    let count = options.remove("keepalives_count");
    options.extend(count.map(|count| ("keepalives_retries".into(), count)));
    let quoted =
        |(name, value): (&String, &String)| format!("{name}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"));
    Vec::from_iter(options.iter().map(quoted)).join(" ").parse().map_err(|error: tokio_postgres::Error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
        malformed(format_args!("is malformed: {cause}"))
    })
}
