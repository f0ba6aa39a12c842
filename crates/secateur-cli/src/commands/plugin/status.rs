//! The plugin's status: problems in the config, the plugin folder or Hermes's Python, and processes that need a
//! restart.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::folder::{self, State};
use super::python::Probe;
use super::running::Running;
use super::settings::{self, DISABLED, ENABLED, ENGINE, POLICY, READ_PRICE, WRITE_PRICE};
use crate::config::keys::{HERMES_TRIGGER, OWN_TRIGGER};
use crate::config::prune_flags::{StrategyFlag, price};
use crate::config::{Config, PLUGIN};
use crate::ui::text;

const ENABLE: &str = "run `secateur plugin enable`";
const RESTART_GATEWAY: &str = "restart it with `hermes gateway restart`";
pub(super) const TURN_OFF_HERMES_PRUNE: &str =
    "`secateur config set compression.proactive_prune_tokens 0` turns it off";

#[derive(Debug, Serialize)]
pub(super) struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<String>,
    active: bool,
    problems: Vec<Finding>,
    /// Findings that do not stop the plugin from running.
    notes: Vec<Finding>,
    policy: Option<StrategyFlag>,
    prune_tokens: u64,
    needs_restart: bool,
    gateway_pid: Option<u64>,
    /// The processes that have the plugin loaded.
    loaded_in: Vec<u64>,
    config: String,
    folder: Option<String>,
    python: Option<String>,
    #[serde(skip)]
    headline: Headline,
}

#[derive(Debug)]
enum Headline {
    Active,
    NeedsRestart,
    Unchecked,
    Inactive,
    Disabled,
}

#[derive(Debug)]
pub(super) struct Finding {
    pub(super) what: String,
    pub(super) fix: String,
}

impl Finding {
    fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { what: what.into(), fix: crate::ui::with_store_flag(fix.into()) }
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}; {}", self.what, self.fix))
    }
}

impl Status {
    /// Works out the status. Without a `probe`, Hermes's Python is not checked.
    pub(super) fn of(config: &Config, state: State, probe: Option<&Probe>) -> Self {
        let running = Running::on(config.path().parent().unwrap_or(config.path()));
        let is_installed = matches!(state, State::Current | State::Outdated);
        let mut problems = in_config(config);
        problems.extend(in_folder(config, state));
        problems.extend(probe.and_then(in_python));
        let mut notes = notes(config, state);

        let restarts = restarts(config, &running, is_installed && problems.is_empty());
        let needs_restart = !restarts.is_empty();
        let is_unchecked = probe.is_some_and(|probe| probe.python.is_none()) && running.plugins.is_empty();
        let headline = if !problems.is_empty() {
            notes.extend(restarts);
            Headline::Inactive
        } else if needs_restart {
            problems = restarts;
            Headline::NeedsRestart
        } else if is_unchecked {
            let fix = "name it with --python, or ask again while Hermes is running";
            problems.push(Finding::new("Hermes's Python was not found, so it was not checked", fix));
            Headline::Unchecked
        } else {
            Headline::Active
        };
        Self {
            profile: None,
            active: problems.is_empty(),
            problems,
            notes,
            policy: settings::policy(config),
            prune_tokens: config.prune_tokens(),
            needs_restart,
            gateway_pid: running.gateway,
            loaded_in: running.plugins.iter().map(|loaded| loaded.pid).collect(),
            config: config.path().display().to_string(),
            folder: is_installed.then(|| config.plugin_folder().display().to_string()),
            python: probe.and_then(|probe| Some(probe.python.as_ref()?.display().to_string())),
            headline,
        }
    }

    pub(super) fn of_profile(self, name: String) -> Self {
        Self { profile: Some(name), ..self }
    }

    pub(super) fn after_disable(self) -> Self {
        Self { headline: Headline::Disabled, ..self }
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let when = match self.policy {
            Some(StrategyFlag::Cost) => "when that pays for the prompt cache".to_owned(),
            _ => format!("from {} tokens on", text::count(self.prune_tokens)),
        };
        self.profile.iter().try_for_each(|name| writeln!(out, "Profile {name}:"))?;
        match self.headline {
            Headline::Active => writeln!(out, "The plugin is active: Hermes prunes in place, {when}.")?,
            Headline::NeedsRestart => writeln!(out, "The plugin is enabled, to prune {when}, after a restart.")?,
            Headline::Unchecked => writeln!(out, "The plugin is enabled, to prune {when}, but may not load.")?,
            Headline::Inactive => writeln!(out, "The plugin is not active.")?,
            Headline::Disabled => writeln!(out, "The plugin is disabled.")?,
        }
        let problems = self.problems.iter().filter(|_| !matches!(self.headline, Headline::Disabled));
        for finding in problems.chain(&self.notes) {
            writeln!(out, "  - {}: {}", text::line(&finding.what), text::line(&finding.fix))?;
        }
        for pid in &self.loaded_in {
            writeln!(out, "Loaded in: {}", process(*pid, self.gateway_pid))?;
        }
        writeln!(out, "Config: {}", text::line(&self.config))?;
        self.folder.iter().try_for_each(|folder| writeln!(out, "Folder: {}", text::line(folder)))?;
        self.python.iter().try_for_each(|python| writeln!(out, "Python: {}", text::line(python)))
    }
}

/// The first problem in the config or in Hermes's Python that would stop the plugin from running.
pub(super) fn obstacle(config: &Config, probe: &Probe) -> Option<Finding> {
    in_config(config).into_iter().next().or_else(|| in_python(probe))
}

fn in_config(config: &Config) -> Vec<Finding> {
    if let Some(engine) = settings::other_engine(config) {
        return vec![Finding::new(format!("{ENGINE} is {engine:?}"), "`secateur plugin enable --force` replaces it")];
    }
    let is_named = config.effective(ENGINE) == PLUGIN;
    if !is_named && !config.lists_our_plugin(ENABLED) {
        return vec![Finding::new("it is not enabled", ENABLE)];
    }
    let policy = settings::policy(config);
    let is_compressing = config.effective("compression.enabled") == true;
    let is_bad_price = |key| settings::text_of(config, key).is_some_and(|text| price(&text).is_err());
    let is_bad_trigger = settings::text_of(config, OWN_TRIGGER).is_some() && !config.effective(OWN_TRIGGER).is_u64();
    let is_off = config.prune_tokens() == 0 && policy == Some(StrategyFlag::Threshold);
    let is_in_use = config.names_our_plugin() && is_compressing;
    let checks = [
        (!is_named, format!("{ENGINE} is not {PLUGIN}"), ENABLE),
        (is_named && !config.names_our_plugin(), format!("{ENABLED} does not list {PLUGIN}"), ENABLE),
        (config.lists_our_plugin(DISABLED), format!("{DISABLED} lists {PLUGIN}"), ENABLE),
        (is_bad_trigger, format!("{OWN_TRIGGER} is no number of tokens"), ENABLE),
        (is_in_use && is_off && !is_bad_trigger, format!("{OWN_TRIGGER} is 0 or unset, so nothing is pruned"), ENABLE),
        (
            !is_compressing,
            "compression.enabled is false, so Hermes never asks for a prune".into(),
            "run `secateur config set compression.enabled true`",
        ),
        (
            settings::text_of(config, "plugins.isolation").as_deref() == Some("host"),
            "plugins.isolation is host, where no context engine can run".into(),
            "take that key out of the config",
        ),
        (policy.is_none(), format!("{POLICY} is no policy"), "set it to threshold or cost"),
        (is_bad_price(READ_PRICE), format!("{READ_PRICE} is no price"), "set it to a number such as 0.1"),
        (is_bad_price(WRITE_PRICE), format!("{WRITE_PRICE} is no price"), "set it to a number such as 1.25"),
    ];
    checks.into_iter().filter(|(fails, ..)| *fails).map(|(_, what, fix)| Finding::new(what, fix)).collect()
}

fn in_folder(config: &Config, state: State) -> Option<Finding> {
    let folder = config.plugin_folder();
    match state {
        State::Foreign => {
            let what = format!("{} was not written by `secateur plugin enable`", folder.display());
            Some(Finding::new(what, "move it out of the way"))
        }
        State::Outdated if !folder::has_program(&folder) => {
            Some(Finding::new("the plugin's copy of the program is missing or cannot be run", ENABLE))
        }
        _ => None,
    }
}

fn in_python(probe: &Probe) -> Option<Finding> {
    let what = format!("{} cannot load it ({})", probe.python.as_ref()?.display(), probe.failure.as_ref()?);
    let fix = match probe.is_of_folder {
        true => "check that this is the Python of Hermes 0.22 or later, or name that one with --python",
        false => ENABLE,
    };
    Some(Finding::new(what, fix))
}

fn notes(config: &Config, state: State) -> Vec<Finding> {
    let mut notes = Vec::new();
    if state == State::Outdated {
        notes.push(Finding::new("the installed plugin differs from this program's", format!("{ENABLE} to update it")));
    }
    if config.effective(ENGINE) == PLUGIN && settings::trigger(config, HERMES_TRIGGER).is_some() {
        let what = "Hermes's own prune is on, and copies the transcript wherever the plugin does not run";
        let is_our_doing = settings::we_turned_prune_on(config);
        let has_own_trigger = settings::trigger(config, OWN_TRIGGER).is_some();
        let fix = match (is_our_doing, has_own_trigger) {
            (true, _) => format!("{ENABLE}, which turns it off"),
            (false, true) => TURN_OFF_HERMES_PRUNE.to_owned(),
            (false, false) => format!("{ENABLE}; then {TURN_OFF_HERMES_PRUNE}"),
        };
        notes.push(Finding::new(what, fix));
    }
    notes
}

/// A finding for each process that must be restarted to pick up the current plugin and settings.
fn restarts(config: &Config, running: &Running, should_be_loaded: bool) -> Vec<Finding> {
    let mut restarts = Vec::new();
    if let Some(pid) = running.gateway_without_plugin().filter(|_| should_be_loaded) {
        // Hermes loads the plugin at startup, which writes its record file, only if `plugins.enabled` lists it.
        let fix = match config.lists_our_plugin(ENABLED) {
            true => format!("{RESTART_GATEWAY}; if that does not help, its logs/errors.log says why"),
            false => format!("{ENABLE}, and {RESTART_GATEWAY}"),
        };
        restarts.push(Finding::new(format!("{} started without the plugin", process(pid, running.gateway)), fix));
    }
    for loaded in running.plugins.iter().filter(|loaded| loaded.is_behind(config)) {
        let what = format!("{} still runs the plugin as it was at its start", process(loaded.pid, running.gateway));
        let fix = if running.gateway == Some(loaded.pid) { RESTART_GATEWAY } else { "restart it" };
        restarts.push(Finding::new(what, fix));
    }
    restarts
}

fn process(pid: u64, gateway: Option<u64>) -> String {
    format!("{} (pid {pid})", if gateway == Some(pid) { "the gateway" } else { "Hermes" })
}
