//! Detects running gateways and loaded plugins in a Hermes home, from the files that they keep locked.

use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

use serde_json::{Map, Value};

use super::folder;
use crate::config::Config;

const MAX_RECORD_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Running {
    /// The process id of the gateway that serves this home.
    pub(super) gateway: Option<u64>,
    /// The processes that loaded the plugin when they started.
    pub(super) plugins: Vec<Loaded>,
}

#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) pid: u64,
    since: SystemTime,
    /// The settings that the process started with, by dotted key.
    settings: Map<String, Value>,
}

impl Running {
    pub(super) fn on(home: &Path) -> Self {
        let records = fs::read_dir(home.join("plugin-data/secateur")).into_iter().flatten().flatten();
        let mut plugins: Vec<_> = records.filter_map(|record| Loaded::read(&record.path())).collect();
        plugins.sort_by_key(|loaded| loaded.pid);
        Self { gateway: gateway_of(home).or_else(|| shared_gateway_of(home)), plugins }
    }

    pub(super) fn gateway_without_plugin(&self) -> Option<u64> {
        self.gateway.filter(|&pid| self.plugins.iter().all(|loaded| loaded.pid != pid))
    }
}

impl Loaded {
    fn read(path: &Path) -> Option<Self> {
        let pid = path.file_name()?.to_str()?.strip_suffix(".json")?.parse().ok()?;
        let Value::Object(settings) = locked_record(path)? else { return None };
        Some(Self { pid, since: fs::metadata(path).ok()?.modified().ok()?, settings })
    }

    /// Whether a restart would change the plugin's code or settings.
    pub(super) fn is_behind(&self, config: &Config) -> bool {
        let differs = |(key, then): (&String, &Value)| match config.stored(key).unwrap_or(&Value::Null) {
            // The process expanded `${...}` from its own environment, so the values cannot be compared.
            Value::String(now) if now.contains("${") => false,
            now if now.is_number() => now.as_f64() != then.as_f64(),
            now => now != then,
        };
        self.settings.iter().any(differs) || folder::written_at(&config.plugin_folder()) > Some(self.since)
    }
}

fn gateway_of(home: &Path) -> Option<u64> {
    locked_record(&home.join("gateway.lock"))?.get("pid")?.as_u64()
}

/// The pid of the default profile's gateway, if it also serves this profile.
fn shared_gateway_of(home: &Path) -> Option<u64> {
    let root = home.parent().filter(|parent| parent.ends_with("profiles"))?.parent()?;
    let state = json_in(open_plain(&root.join("gateway_state.json"))?)?;
    let is_served = state.get("served_profiles")?.as_array()?.contains(&home.file_name()?.to_str()?.into());
    gateway_of(root).filter(|_| is_served)
}

/// The JSON in a file, but only if some process holds a lock on it.
fn locked_record(path: &Path) -> Option<Value> {
    let file = open_plain(path)?;
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then(|| json_in(file))?
}

/// Opens only regular files, since opening a named pipe could block for ever.
fn open_plain(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn json_in(file: File) -> Option<Value> {
    serde_json::from_reader(std::io::BufReader::new(file.take(MAX_RECORD_BYTES))).ok()
}
