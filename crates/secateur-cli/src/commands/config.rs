//! `secateur config`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::Subcommand;
use secateur::HermesRelease;
use serde_json::{Map, Value, json};

use crate::config::keys::{self, HERMES_TRIGGER, KEYS, Key, Kind, OWN_TRIGGER};
use crate::config::{Config, secrets};
use crate::failure::failed;
use crate::global::Global;
use crate::ui::{self, text};

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Print a setting, or its default, or a whole section
    #[command(after_help = "Example:\n  secateur config get compression.proactive_prune_tokens")]
    Get {
        /// A dotted key
        key: String,
        /// Show secrets, which are otherwise masked on a terminal
        #[arg(long)]
        raw: bool,
    },
    /// Change a setting, and no other byte of the file
    #[command(after_help = "Example:\n  secateur config set compression.proactive_prune_tokens 48000")]
    Set {
        /// A dotted key that bears on the store
        key: String,
        /// A number, true or false, a word, or a list in brackets
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Write even a value that Hermes would fail on
        #[arg(long)]
        force: bool,
    },
    /// Remove a setting, so that its default applies
    #[command(after_help = "Example:\n  secateur config unset sessions.retention_days")]
    Unset {
        /// A dotted key that bears on the store
        key: String,
    },
    /// Print where the config file is
    #[command(after_help = "Example:\n  secateur --profile work config path")]
    Path,
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Get { key, raw } => get(global, &key, raw),
            Self::Set { key, value, force } => set(global, &key, &value, force),
            Self::Unset { key } => unset(global, &key),
            Self::Path => {
                let path = global.config_path()?.display().to_string();
                global.ui().print(&path, |out| writeln!(out, "{}", text::line(&path)))
            }
        }
    }
}

fn get(global: &Global, name: &str, raw: bool) -> Result<()> {
    let config = global.config()?;
    let mut value = with_defaults(&config, name).ok_or_else(|| not_set(name))?;
    let release = || global.open_to_read().ok()?.hermes_release().ok();
    let defaults = KEYS.iter().filter(|key| config.stored(key.name).is_none());
    let (own, in_section): (Vec<_>, Vec<_>) = defaults.map(|key| key.name).partition(|key| *key == name);
    let in_section: Vec<_> = in_section.iter().filter_map(|key| key.strip_prefix(name)?.strip_prefix('.')).collect();
    if own == ["sessions.auto_prune"] && release().is_some_and(|release| release != HermesRelease::V22) {
        value = false.into();
    }
    if !own.is_empty() {
        ui::note(format_args!("{name} is not set; this is its default"));
    } else if !in_section.is_empty() {
        ui::note(format_args!("these are not set, and show their defaults: {}", in_section.join(", ")));
    }
    if !raw && io::stdout().is_terminal() && secrets::mask(name, &mut value) {
        ui::note("secrets are masked; --raw shows them");
    }
    config.complaint(name).into_iter().chain(config.complaints(&[name])).for_each(ui::warn);
    let shown = match &value {
        Value::String(text) => text.clone(),
        Value::Array(_) | Value::Object(_) => serde_saphyr::to_string(&value)?.trim_end().to_owned(),
        _ => value.to_string(),
    };
    global.ui().print(&value, |out| writeln!(out, "{}", text::block(&shown)))
}

/// The stored value of a key or section, with defaults filled in for known keys that are not set.
fn with_defaults(config: &Config, name: &str) -> Option<Value> {
    if let Some(key) = keys::find(name) {
        return Some(config.expanded(name).unwrap_or_else(|| key.default()));
    }
    let in_section = |key: &Key| {
        let leaf = key.name.strip_prefix(name)?.strip_prefix('.').filter(|leaf| !leaf.contains('.'))?;
        Some((leaf.to_owned(), key.default()))
    };
    let mut section: Map<_, _> = KEYS.iter().filter_map(in_section).collect();
    match config.stored(name) {
        stored if section.is_empty() => return stored.cloned(),
        Some(Value::Object(stored)) => section.extend(stored.clone()),
        None | Some(Value::Null) => {}
        Some(other) => return Some(other.clone()),
    }
    Some(section.into())
}

fn set(global: &Global, name: &str, typed: &str, force: bool) -> Result<()> {
    let key = keys::find(name).ok_or_else(|| not_ours(name, "set"))?;
    let value = key.typed(typed);
    let complaint = key.complaint(&value).filter(|_| !typed.contains("${"));
    let is_fatal = matches!(key.kind, Kind::StrictCount | Kind::Share | Kind::List) && key.read(&value).is_none();
    if let Some(complaint) = complaint.as_ref().filter(|_| is_fatal && !force) {
        return Err(failed(format!("{complaint}; nothing was written"), "correct the value, or add --force"));
    }
    let mut config = global.config()?;
    config.set(name, &value)?;
    config.save()?;
    complaint.into_iter().for_each(ui::warn);
    if name == HERMES_TRIGGER && config.names_our_plugin() && config.stored(OWN_TRIGGER).is_some() {
        ui::hint("the plugin has a trigger of its own, which `secateur plugin enable --prune-tokens N` sets");
    } else if name == HERMES_TRIGGER && config.prune_tokens() > 0 && !config.names_our_plugin() {
        ui::hint("Hermes's own prune copies the whole transcript each time; `secateur plugin enable` prunes in place");
    }
    let path = config.path().display().to_string();
    let done = format!("Set {name} = {} in {path}", value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    global.ui().print(&json!({"key": name, "value": value, "path": path}), |out| writeln!(out, "{}", text::line(&done)))
}

fn unset(global: &Global, name: &str) -> Result<()> {
    let mut config = global.config()?;
    config.stored(name).ok_or_else(|| not_set(name))?;
    // Misspelt keys can be unset too, since that is how the user gets rid of the warning about them.
    keys::meant_by(name).ok_or_else(|| not_ours(name, "unset"))?;
    config.unset(name)?;
    config.save()?;
    let path = config.path().display().to_string();
    let done = format!("Unset {name} from {path}");
    global.ui().print(&json!({"key": name, "path": path}), |out| writeln!(out, "{}", text::line(&done)))
}

fn not_set(name: &str) -> anyhow::Error {
    let hint = match keys::meant_by(name) {
        Some(key) if key.name == name => format!("its default, {}, applies already", key.default()),
        Some(key) => format!("did you mean {}?", key.name),
        None => "`hermes config get` knows the defaults of the keys that do not bear on the store".into(),
    };
    failed(format!("Config key not set: {name}"), hint)
}

fn not_ours(name: &str, verb: &str) -> anyhow::Error {
    let guess = keys::meant_by(name).map(|key| format!("did you mean {}? Otherwise ", key.name)).unwrap_or_default();
    let message = format!("{name} is not one of the keys that bear on the store; nothing was written");
    failed(message, format!("{guess}use `hermes config {verb}` for it"))
}
