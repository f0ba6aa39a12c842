//! The effective settings: the config after Hermes's defaults and type coercions.

use std::path::PathBuf;

use secateur::{HermesRelease, Policy};
use serde_json::Value;

use super::Config;
use super::keys::{self, HERMES_TRIGGER, OWN_TRIGGER};

pub(crate) const PLUGIN: &str = "secateur";

impl Config {
    /// The stored value, with `${NAME}` and `${env:NAME}` filled in from the environment.
    pub(crate) fn expanded(&self, key: &str) -> Option<Value> {
        let variable = |name: &str| std::env::var(name.trim().trim_start_matches("env:")).ok();
        Some(match self.stored(key)? {
            Value::String(text) if text.contains("${") => {
                shellexpand::env_with_context_no_errors(text, variable).into()
            }
            other => other.clone(),
        })
    }

    /// The value of a key in [`keys::KEYS`] as Hermes interprets it; `None` if it is unset or unusable.
    fn chosen(&self, key: &str) -> Option<Value> {
        keys::find(key)?.read(&self.expanded(key)?)
    }

    /// The value that Hermes 0.22 uses for a key in [`keys::KEYS`], which may be its default; null for any other key.
    pub(crate) fn effective(&self, key: &str) -> Value {
        self.chosen(key).or_else(|| Some(keys::find(key)?.default())).unwrap_or_default()
    }

    /// A line for each value in these sections that Hermes would misread, and for each key that looks misspelt.
    pub(crate) fn complaints(&self, sections: &[&str]) -> Vec<String> {
        let keys_in = |section: &&str| {
            let names = self.stored(section).and_then(Value::as_object).into_iter().flat_map(|keys| keys.keys());
            names.map(|name| format!("{section}.{name}")).collect::<Vec<_>>()
        };
        sections.iter().flat_map(keys_in).filter_map(|name| self.complaint(&name)).collect()
    }

    pub(crate) fn complaint(&self, name: &str) -> Option<String> {
        match keys::find(name) {
            Some(key) => key.complaint(&self.expanded(name)?),
            None => Some(format!("Hermes does not read {name}; did you mean {}?", keys::meant_by(name)?.name)),
        }
    }

    /// The prompt size that triggers a prune: the plugin's setting, or else Hermes's. 0 if pruning is off.
    pub(crate) fn prune_tokens(&self) -> u64 {
        let own = self.chosen(OWN_TRIGGER).filter(|_| self.names_our_plugin());
        let tokens = own.unwrap_or_else(|| self.effective(HERMES_TRIGGER)).as_u64();
        tokens.filter(|_| self.effective("compression.enabled") == true).unwrap_or(0)
    }

    /// Whether our plugin is the context engine, and Hermes can find it: in the home, or as an enabled package.
    pub(crate) fn names_our_plugin(&self) -> bool {
        let is_in_home = self.plugin_folder().join("__init__.py").is_file();
        self.effective("context.engine") == PLUGIN && (is_in_home || self.lists_our_plugin("plugins.enabled"))
    }

    pub(crate) fn lists_our_plugin(&self, key: &str) -> bool {
        self.stored(key).and_then(Value::as_array).is_some_and(|names| names.contains(&PLUGIN.into()))
    }

    /// Where Hermes looks for our plugin in this home.
    pub(crate) fn plugin_folder(&self) -> PathBuf {
        self.path.with_file_name("plugins").join(PLUGIN)
    }

    /// The policy for `secateur context prune`. Unlike Hermes's own prune, it is on unless the file turns it off.
    pub(crate) fn policy(&self) -> Policy {
        let count = |name: &str| Some(self.chosen(&format!("compression.{name}"))?.as_u64().unwrap_or(0));
        let mut policy = Policy::default();
        let own_trigger = self.chosen(OWN_TRIGGER).map(|tokens| tokens.as_u64().unwrap_or(0));
        policy.prune_tokens = own_trigger.or(count("proactive_prune_tokens")).unwrap_or(policy.prune_tokens);
        policy.min_result_chars = count("proactive_prune_min_result_chars").unwrap_or(policy.min_result_chars);
        policy.min_reclaim_tokens = count("proactive_prune_min_reclaim_tokens").unwrap_or(policy.min_reclaim_tokens);
        policy.protect_first_n = count("protect_first_n").map_or(policy.protect_first_n, |count| count as usize);
        policy.protect_last_n = count("protect_last_n").map_or(policy.protect_last_n, |count| count as usize);
        policy.compaction_threshold = count("threshold_tokens").filter(|&tokens| tokens > 0);
        policy.context_window =
            self.stored("model.context_length").and_then(Value::as_u64).filter(|&tokens| tokens > 0);
        policy
    }

    /// The days after which Hermes deletes an idle, ended session; `None` if it does not.
    ///
    /// `sessions.auto_prune` is on by default in 0.22, and off before and after it. An older or unknown `release` is
    /// treated as 0.22, since an upgrade would start deleting.
    pub(crate) fn retention_days(&self, release: Option<HermesRelease>) -> Option<u64> {
        let is_on_by_default = release != Some(HermesRelease::Current);
        let key = "sessions.retention_days";
        let days = if self.stored(key).is_some() { self.chosen(key)? } else { self.effective(key) };
        let is_on = match self.stored("sessions.auto_prune") {
            Some(Value::Null) => false,
            _ => self.chosen("sessions.auto_prune").map_or(is_on_by_default, |is_on| is_on == true),
        };
        days.as_u64().filter(|_| is_on)
    }

    /// Whether the retention of [`Config::retention_days`] applies already, rather than after an upgrade.
    pub(crate) fn is_retention_in_force(&self, release: Option<HermesRelease>) -> bool {
        release == Some(HermesRelease::V22) || self.stored("sessions.auto_prune").is_some()
    }

    /// The most rows that a session may have for Hermes to resume it; `None` if there is no limit.
    pub(crate) fn resume_cap(&self) -> Option<u64> {
        let key = "sessions.max_resume_messages";
        self.effective(key).as_u64().or_else(|| keys::find(key)?.default().as_u64()).filter(|&cap| cap > 0)
    }
}
