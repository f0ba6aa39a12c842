//! Hermes's `config.yaml`: reading its settings as Hermes does, and editing one key while preserving the rest exactly.

mod edit;
pub(crate) mod keys;
mod outline;
mod place;
pub(crate) mod prune_flags;
pub(crate) mod secrets;
mod settings;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value};
use serde_saphyr::NonFiniteFloatPolicy;

use crate::failure::failed;
use place::Place;
pub(crate) use settings::PLUGIN;

const BOM: &str = "\u{feff}";
const MAX_BYTES: u64 = 16 << 20;

/// The file's text and its parsed value. Edits stay in memory until [`Config::save`].
#[derive(Debug)]
pub(crate) struct Config {
    path: PathBuf,
    /// What the file held when it was read; empty if there was none.
    on_disk: String,
    text: String,
    tree: Value,
}

impl Config {
    /// A missing file reads as an empty one.
    pub(crate) fn read(path: PathBuf) -> Result<Self> {
        let text = read_text(&path)?;
        let tree = parse(&text).map_err(|problem| {
            failed(format!("{}: {problem}; the file was left as it is", path.display()), "correct it in an editor")
        })?;
        Ok(Self { path, on_disk: text.clone(), text, tree })
    }

    /// An empty config, which gives Hermes's defaults. Used when the file cannot be read.
    pub(crate) fn defaults() -> Self {
        Self { path: PathBuf::new(), on_disk: String::new(), text: String::new(), tree: Map::new().into() }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// What the file holds under a dotted key, such as `compression.protect_last_n` or `plugins.enabled.0`.
    pub(crate) fn stored(&self, key: &str) -> Option<&Value> {
        lookup(&self.tree, key)
    }

    /// Gives any dotted key a value, adding the sections that it needs.
    pub(crate) fn set(&mut self, key: &str, value: &Value) -> Result<()> {
        if self.stored(key) == Some(value) {
            return Ok(());
        }
        self.change(key, Some(value), |text, path| edit::set(text, path, value))
    }

    /// Removes a key, and any section that it leaves empty. Returns whether it was there.
    pub(crate) fn unset(&mut self, key: &str) -> Result<bool> {
        let was_set = self.stored(key).is_some();
        if was_set {
            self.change(key, None, edit::unset)?;
        }
        Ok(was_set)
    }

    /// Adds an item to a list or removes it, depending on `listed`. Comments between the other items are kept.
    pub(crate) fn set_listed(&mut self, key: &str, item: &str, listed: bool) -> Result<()> {
        let mut items = match self.stored(key) {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(items)) => items.clone(),
            Some(_) => return Err(self.cannot_edit(key, "it is not a list")),
        };
        match (items.iter().position(|other| other == item), listed) {
            (Some(_), true) | (None, false) => Ok(()),
            (None, true) if items.is_empty() => self.set(key, &[item].into()),
            (Some(_), false) if items.len() == 1 => self.set(key, &Value::Array(Vec::new())),
            (None, true) => {
                items.push(item.into());
                self.change(key, Some(&items.into()), |text, path| edit::push(text, path, &item.into()))
            }
            (Some(at), false) => {
                items.remove(at);
                self.change(key, Some(&items.into()), |text, path| edit::remove_item(text, path, at))?;
                self.set_listed(key, item, false)
            }
        }
    }

    /// Applies a text edit, but only if reparsing shows that `key` has the wanted value and nothing else changed.
    fn change(
        &mut self,
        key: &str,
        wanted: Option<&Value>,
        edit: impl FnOnce(&str, &[&str]) -> Option<String>,
    ) -> Result<()> {
        let path: Vec<_> = key.split('.').collect();
        let body = self.text.trim_start_matches(BOM);
        let edited = edit(body, &path).map(|edited| self.text[..self.text.len() - body.len()].to_owned() + &edited);
        let checked = edited.and_then(|text| Some((parse(&text).ok()?, text))).filter(|(tree, _)| {
            lookup(tree, key) == wanted && without(tree.clone(), &path) == without(self.tree.clone(), &path)
        });
        let why = "its section is not a plain mapping, or is shared through a YAML anchor";
        (self.tree, self.text) = checked.ok_or_else(|| self.cannot_edit(key, why))?;
        Ok(())
    }

    fn cannot_edit(&self, key: &str, why: &str) -> anyhow::Error {
        let message = format!("{}: cannot change {key}, as {why}; the file was left as it is", self.path.display());
        failed(message, "make the change in an editor")
    }

    /// Atomically replaces the file, if anything was edited. Symlinks and permissions are preserved.
    pub(crate) fn save(&mut self) -> Result<()> {
        if self.text == self.on_disk {
            return Ok(());
        }
        let cannot_replace = |error: io::Error| {
            let message = format!("{} cannot be replaced: {}; nothing was written", self.path.display(), error.kind());
            failed(message, "check that the file and its folder are not read-only, and that the disk has room")
        };
        let place = Place::lock(&self.path).map_err(cannot_replace)?;
        if read_text(&self.path)? != self.on_disk {
            let message = format!("{} was changed by another program; nothing was written", self.path.display());
            return Err(failed(message, "run the command again"));
        }
        place.replace(&self.text).map_err(cannot_replace)?;
        self.on_disk.clone_from(&self.text);
        Ok(())
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let unreadable = |why: &str, hint: &str| Err(failed(format!("{}: {why}", path.display()), hint));
    match fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
        Ok(bytes) if bytes as u64 > MAX_BYTES => unreadable("it is larger than 16 MiB", "check that it is the config"),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            unreadable("it is not UTF-8 text", "save it as UTF-8, which Hermes needs too")
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            unreadable(&error.to_string(), "check its permissions")
        }
        _ => Ok(text),
    }
}

/// Reads YAML 1.1, as Hermes does. An error names the line and column, but never quotes a line: it may hold a secret.
pub(crate) fn parse_value(text: &str) -> Result<Value, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| format!("invalid YAML: {error}"))
}

fn parse(text: &str) -> Result<Value, String> {
    match parse_value(text.trim_start_matches(BOM))? {
        Value::Null => Ok(Map::new().into()),
        tree if tree.is_object() => Ok(tree),
        _ => Err("line 1, column 1: a config is a mapping of `key: value` lines, and this is not".into()),
    }
}

fn lookup<'a>(tree: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(tree, |node, name| node.get(name).or_else(|| node.get(name.parse::<usize>().ok()?)))
}

/// The tree without this key, and without the sections above it that hold nothing else.
fn without(mut tree: Value, path: &[&str]) -> Value {
    if let (Some(section), [name, below @ ..]) = (tree.as_object_mut(), path)
        && let Some(rest) = section.remove(*name).filter(|_| !below.is_empty()).map(|inner| without(inner, below))
        && !rest.is_null()
        && rest.as_object().is_none_or(|rest| !rest.is_empty())
    {
        section.insert((*name).to_owned(), rest);
    }
    tree
}
