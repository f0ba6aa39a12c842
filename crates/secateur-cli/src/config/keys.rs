//! The config keys that affect the store, with their defaults in Hermes 0.22 and how Hermes parses each.

use serde_json::Value;

use super::parse_value;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// A whole number. For anything else, Hermes silently uses the default.
    Count,
    /// A number, truncated to an integer. Anything else makes Hermes fail where it uses the setting.
    StrictCount,
    Share,
    /// A boolean. A string is true only if it is `true`, `yes`, `on` or `1`.
    Switch,
    /// A boolean by Python's rules: any non-empty string is true, even `"false"`.
    Truthy,
    OneOf(&'static [&'static str]),
    Text,
    List,
}

#[derive(Debug)]
pub(crate) struct Key {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// The default value, as YAML.
    default: &'static str,
}

const fn key(name: &'static str, kind: Kind, default: &'static str) -> Key {
    Key { name, kind, default }
}

/// The prompt size that triggers Hermes's own prune, which in 0.22 copies the whole transcript. 0 turns it off.
pub(crate) const HERMES_TRIGGER: &str = "compression.proactive_prune_tokens";
/// The prompt size that triggers the plugin's prune. If it is unset, the plugin uses `HERMES_TRIGGER`.
pub(crate) const OWN_TRIGGER: &str = "plugins.entries.secateur.settings.prune_tokens";

pub(crate) const KEYS: [Key; 22] = [
    key("compression.enabled", Kind::Switch, "true"),
    key("compression.in_place", Kind::Switch, "true"),
    key("compression.threshold", Kind::Share, "0.5"),
    key("compression.threshold_tokens", Kind::Count, "null"),
    key(HERMES_TRIGGER, Kind::Count, "0"),
    key("compression.proactive_prune_min_result_chars", Kind::Count, "8000"),
    key("compression.proactive_prune_min_reclaim_tokens", Kind::Count, "4096"),
    key("compression.protect_first_n", Kind::StrictCount, "3"),
    key("compression.protect_last_n", Kind::StrictCount, "20"),
    key("context.engine", Kind::Text, "compressor"),
    key("database.journal_mode", Kind::OneOf(&["wal", "delete"]), "wal"),
    key("persistence.provider", Kind::Text, "sqlite"),
    key("plugins.enabled", Kind::List, "[]"),
    key(OWN_TRIGGER, Kind::Count, "null"),
    key("sessions.auto_archive", Kind::Truthy, "false"),
    key("sessions.auto_archive_days", Kind::StrictCount, "3"),
    key("sessions.auto_prune", Kind::Truthy, "true"),
    key("sessions.retention_days", Kind::StrictCount, "90"),
    key("sessions.vacuum_after_prune", Kind::Truthy, "true"),
    key("sessions.cjk_fts", Kind::Switch, "true"),
    key("sessions.max_resume_messages", Kind::Count, "20000"),
    key("sessions.max_export_messages", Kind::Count, "20000"),
];

pub(crate) fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name == name)
}

/// The known key that `name` probably means, allowing for typos, letter case, and a wrong or missing section.
pub(crate) fn meant_by(name: &str) -> Option<&'static Key> {
    let name = name.trim().to_lowercase().replace('-', "_");
    let leaf = |name: &'_ str| name.rsplit('.').next().unwrap_or_default().to_owned();
    let distance = |key: &Key| {
        // Assume a wrong section only for distinctive names: ones such as `enabled` occur in many sections.
        let is_misplaced = leaf(key.name) == leaf(&name) && (leaf(&name).contains('_') || !name.contains('.'));
        if is_misplaced { 1 } else { strsim::damerau_levenshtein(key.name, &name) }
    };
    let nearest = KEYS.iter().filter(|_| name.len() < 100).map(|key| (distance(key), key)).min_by_key(|found| found.0);
    nearest.filter(|(distance, _)| *distance <= 2).map(|(_, key)| key)
}

impl Key {
    pub(crate) fn default(&self) -> Value {
        parse_value(self.default).unwrap_or_default()
    }

    /// The value that `hermes config set` stores for what was typed.
    pub(crate) fn typed(&self, text: &str) -> Value {
        let word = text.trim().to_lowercase();
        let number = || {
            let fraction = || word.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::from);
            whole_number(&word).map(Value::from).or_else(fraction)
        };
        let read = match (self.kind, word.as_str()) {
            (Kind::Text | Kind::OneOf(_), _) => None,
            (_, "true" | "yes" | "on") => Some(true.into()),
            (_, "false" | "no" | "off") => Some(false.into()),
            (_, "null" | "none" | "~") => Some(Value::Null),
            _ if word.starts_with(['[', '{']) => parse_value(text).ok(),
            _ => number(),
        };
        read.unwrap_or_else(|| text.into())
    }

    /// The value as Hermes interprets it; `None` if Hermes cannot use it.
    pub(crate) fn read(&self, value: &Value) -> Option<Value> {
        let word = value.as_str().map(|text| text.trim().to_lowercase());
        let number = value.as_f64().or_else(|| Some(whole_number(word.as_ref()?)? as f64));
        match self.kind {
            Kind::Count => number.filter(|number| number.fract() == 0.0).map(|number| (number as i64).into()),
            Kind::StrictCount => number.map(|number| (number as i64).into()),
            Kind::Share => number.or_else(|| word?.parse().ok()).map(Value::from),
            Kind::Switch | Kind::Truthy if !value.is_string() => {
                value.as_bool().or(number.map(|number| number != 0.0)).map(Value::from)
            }
            Kind::Switch => word.map(|word| matches!(word.as_str(), "true" | "yes" | "on" | "1").into()),
            Kind::Truthy => Some((value != "").into()),
            Kind::OneOf(words) => word.filter(|word| words.contains(&word.as_str())).map(Value::from),
            Kind::Text => value.is_string().then(|| value.clone()),
            Kind::List => value.is_array().then(|| value.clone()),
        }
    }

    /// A warning, if Hermes would reject or misread this value.
    pub(crate) fn complaint(&self, value: &Value) -> Option<String> {
        let Self { name, default, .. } = self;
        if *name == OWN_TRIGGER {
            let is_usable = value.is_null() || self.read(value).is_some_and(|tokens| tokens.is_u64());
            let effect = "the plugin does not load with that; write a whole number, such as 48000";
            return (!is_usable).then(|| format!("{name} is {value}: {effect}"));
        }
        let wanted = match self.kind {
            Kind::Count | Kind::StrictCount => {
                let meant = value.as_str().and_then(spelled_out).map(|number| number.to_string());
                format!("a whole number, such as {}", meant.unwrap_or_else(|| default.to_string()))
            }
            Kind::Share => "a share of the window, such as 0.5".into(),
            Kind::Switch | Kind::Truthy => "true or false, without quotes".into(),
            Kind::OneOf(words) => words.join(" or "),
            Kind::Text => "a name".into(),
            Kind::List => "a list, such as [secateur]".into(),
        };
        let effect = match self.read(value) {
            None if value.is_null() && self.kind != Kind::StrictCount => return None,
            None if matches!(self.kind, Kind::StrictCount | Kind::Share) => "cannot read it, and fails there".into(),
            None => format!("silently ignores it and uses {default}"),
            Some(read) if read.as_i64().is_some_and(i64::is_negative) => "takes no negative number".into(),
            Some(read) if read.is_boolean() && value.as_str().is_some_and(|text| self.typed(text) != read) => {
                format!("reads that as {read}")
            }
            Some(_) => return None,
        };
        Some(format!("{name} is {value}: Hermes {effect}; write {wanted}"))
    }
}

/// Parses an integer as Python does: `48_000` is valid, and `48,000` is not.
fn whole_number(text: &str) -> Option<i64> {
    (!text.split('_').any(str::is_empty)).then(|| text.replace('_', "").parse().ok())?
}

/// The number that `48k` or `48,000` stands for.
fn spelled_out(text: &str) -> Option<u64> {
    let digits = text.to_lowercase().replace([',', ' '], "");
    let scaled = |suffix, scale: f64| Some((digits.strip_suffix(suffix)?.parse::<f64>().ok()? * scale) as u64);
    scaled("k", 1e3).or_else(|| scaled("m", 1e6)).or_else(|| scaled("", 1.0))
}

#[cfg(test)]
mod tests {
    use secateur::Policy;
    use secateur::maintain::StatsOptions;

    #[test]
    fn the_library_has_the_same_defaults() {
        let (policy, stats) = (Policy::default(), StatsOptions::default());
        let defaults = [
            ("compression.proactive_prune_min_result_chars", policy.min_result_chars.to_string()),
            ("compression.proactive_prune_min_reclaim_tokens", policy.min_reclaim_tokens.to_string()),
            ("compression.protect_first_n", policy.protect_first_n.to_string()),
            ("compression.protect_last_n", policy.protect_last_n.to_string()),
            ("sessions.retention_days", stats.retention_days.unwrap().to_string()),
            ("sessions.max_resume_messages", stats.resume_cap.unwrap().to_string()),
        ];
        for (name, value) in defaults {
            assert_eq!(super::find(name).unwrap().default, value, "{name}");
        }
    }
}
