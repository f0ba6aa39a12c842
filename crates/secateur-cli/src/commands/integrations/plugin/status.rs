//! Whether the plugin will run: everything in the config and in Hermes's Python that would stop it.

use std::io::{self, Write};

use clap::ValueEnum;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::python::Probe;
use super::{DISABLED, ENABLED, ENGINE, NAME, POLICY, READ_PRICE, TRIGGER, WRITE_PRICE};
use crate::config::Config;
use crate::config::prune_flags::{StrategyFlag, price};
use crate::ui::text;

const ENABLE: &str = "run `secateur plugin enable`";

#[derive(Debug, Serialize)]
pub(super) struct Status {
    active: bool,
    problems: Vec<Problem>,
    policy: Option<StrategyFlag>,
    prune_tokens: u64,
    config: String,
    python: Option<String>,
}

#[derive(Debug)]
pub(super) struct Problem {
    pub(super) what: String,
    pub(super) fix: String,
    /// False for what could only not be checked.
    certain: bool,
}

impl Problem {
    fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { what: what.into(), fix: fix.into(), certain: true }
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}; {}", self.what, self.fix))
    }
}

impl Status {
    /// Without a probe, only the config is judged.
    pub(super) fn of(config: &Config, probe: Option<&Probe>) -> Self {
        let mut problems = in_config(config);
        problems.extend(probe.and_then(in_python));
        Self {
            active: problems.is_empty(),
            problems,
            policy: policy(config),
            prune_tokens: config.prune_tokens(),
            config: config.path().display().to_string(),
            python: probe.and_then(|probe| Some(probe.python.as_ref()?.display().to_string())),
        }
    }

    pub(super) fn certain_problem(&self) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.certain)
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let when = match self.policy {
            Some(StrategyFlag::Cost) => "when that pays for the prompt cache".to_owned(),
            _ => format!("from {} tokens on", text::count(self.prune_tokens)),
        };
        match (self.active, self.certain_problem()) {
            (true, _) => writeln!(out, "The plugin is active: Hermes prunes in place, {when}.")?,
            (false, None) => writeln!(out, "The plugin is enabled, to prune {when}, but may not load.")?,
            (false, Some(_)) => writeln!(out, "The plugin is not active.")?,
        }
        for problem in &self.problems {
            writeln!(out, "  - {}: {}", text::line(&problem.what), text::line(&problem.fix))?;
        }
        writeln!(out, "Config: {}", text::line(&self.config))?;
        self.python.iter().try_for_each(|python| writeln!(out, "Python: {}", text::line(python)))
    }
}

fn in_config(config: &Config) -> Vec<Problem> {
    if let Some(engine) = other_engine(config) {
        return vec![Problem::new(format!("{ENGINE} is {engine:?}"), "`secateur plugin enable --force` replaces it")];
    }
    let (named, listed) = (config.effective(ENGINE) == NAME, lists_us(config, ENABLED));
    if !named && !listed {
        return vec![Problem::new("it is not enabled", ENABLE)];
    }
    let is_bad_price = |key| setting(config, key).is_some_and(|text| price(&text).is_err());
    let is_off = trigger(config) == 0 && policy(config) == Some(StrategyFlag::Threshold);
    let checks = [
        (!named, format!("{ENGINE} is not {NAME}"), ENABLE),
        (!listed, format!("{ENABLED} does not list {NAME}"), ENABLE),
        (lists_us(config, DISABLED), format!("{DISABLED} lists {NAME}"), ENABLE),
        (is_off, format!("{TRIGGER} is 0, so nothing is pruned"), ENABLE),
        (
            config.effective("compression.enabled") != true,
            "compression.enabled is false, so Hermes never asks for a prune".into(),
            "run `secateur config set compression.enabled true`",
        ),
        (
            setting(config, "plugins.isolation").as_deref() == Some("host"),
            "plugins.isolation is host, where no context engine can run".into(),
            "take that key out of the config",
        ),
        (policy(config).is_none(), format!("{POLICY} is no policy"), "set it to threshold or cost"),
        (is_bad_price(READ_PRICE), format!("{READ_PRICE} is no price"), "set it to a number such as 0.1"),
        (is_bad_price(WRITE_PRICE), format!("{WRITE_PRICE} is no price"), "set it to a number such as 1.25"),
    ];
    checks.into_iter().filter(|(fails, ..)| *fails).map(|(_, what, fix)| Problem::new(what, fix)).collect()
}

fn in_python(probe: &Probe) -> Option<Problem> {
    let Some(python) = &probe.python else {
        let unchecked = Problem::new("Hermes's Python was not found, so it was not checked", "name it with --python");
        return Some(Problem { certain: false, ..unchecked });
    };
    let what = format!("{} cannot load it ({})", python.display(), probe.failure.as_ref()?);
    Some(Problem::new(what, format!("install the {NAME} wheel into that Python, beside Hermes 0.22")))
}

/// The context engine in use, if it is neither Hermes's own nor ours.
pub(super) fn other_engine(config: &Config) -> Option<String> {
    let engine = config.effective(ENGINE);
    engine.as_str().filter(|engine| !["", "compressor", NAME].contains(engine)).map(str::to_owned)
}

pub(super) fn lists_us(config: &Config, key: &str) -> bool {
    config.stored(key).and_then(Value::as_array).is_some_and(|names| names.contains(&NAME.into()))
}

pub(super) fn trigger(config: &Config) -> u64 {
    config.effective(TRIGGER).as_u64().unwrap_or(0)
}

/// `None` if the config names one that does not exist.
pub(super) fn policy(config: &Config) -> Option<StrategyFlag> {
    setting(config, POLICY).map_or(Some(StrategyFlag::Threshold), |name| StrategyFlag::from_str(&name, true).ok())
}

/// A scalar as lower-case text, whether or not it was quoted.
fn setting(config: &Config, key: &str) -> Option<String> {
    let value = config.expanded(key).filter(|value| !value.is_null())?;
    Some(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase()))
}
