//! Finding Hermes's home folder, and its profiles, as Hermes does.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::Result;

use crate::failure::failed;
use crate::surroundings::Subject;

const DEFAULT: &str = "default";
/// The most to read from the `active_profile` file. Far more than any profile name needs.
const MARKER_BYTES: u64 = 1024;

/// A Hermes profile: a home folder with its own `state.db` and `config.yaml`.
#[derive(Debug)]
pub(crate) struct Profile {
    pub(crate) name: String,
    pub(crate) home: PathBuf,
}

impl Profile {
    pub(crate) fn subject(self) -> Subject {
        Subject { store: self.home.join("state.db"), config: self.home.join("config.yaml"), profile: Some(self.name) }
    }
}

/// The folder that holds the profile's `state.db` and `config.yaml`.
pub(crate) fn find(profile: Option<&str>) -> Result<PathBuf> {
    let (root, named) = (root()?, named_home());
    if let Some(name) = profile {
        return profile_home(&root, name, "");
    }
    if let Some(home) = named.as_ref().filter(|home| root_above(home).is_some()) {
        return Ok(home.clone());
    }
    let marker = root.join("active_profile");
    let read = |file: fs::File| io::read_to_string(file.take(MARKER_BYTES));
    let active = fs::File::open(&marker).and_then(read).unwrap_or_default();
    match active.trim_start_matches('\u{feff}').trim() {
        name if name.is_empty() || name.eq_ignore_ascii_case(DEFAULT) => Ok(named.unwrap_or(root)),
        name => profile_home(&root, name, &format!(", which {} names", marker.display())),
    }
}

/// The name of the profile that this store belongs to, if any.
pub(crate) fn profile_of(store: &Path) -> Option<String> {
    let resolved = |folder: &Path| folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let store = std::path::absolute(store).ok().filter(|store| store.ends_with("state.db"))?;
    let home = resolved(store.parent()?);
    all_profiles().ok()?.into_iter().find(|profile| resolved(&profile.home) == home).map(|profile| profile.name)
}

/// Every profile: the default one, then the others by name.
pub(crate) fn all_profiles() -> Result<Vec<Profile>> {
    Ok(profiles(&root()?))
}

/// Every profile that has a store: the default one, then the others by name.
pub(crate) fn profiles_with_a_store() -> Result<Vec<Profile>> {
    let root = root()?;
    let mut profiles = profiles(&root);
    profiles.retain(|profile| profile.home.join("state.db").exists());
    if profiles.is_empty() {
        let message = format!("no profile under {} has a store", root.display());
        return Err(failed(message, "set HERMES_HOME to Hermes's folder, or name one store with --db"));
    }
    Ok(profiles)
}

fn profiles(root: &Path) -> Vec<Profile> {
    let folders = fs::read_dir(root.join("profiles")).into_iter().flatten().flatten();
    let mut names: Vec<_> = folders.filter_map(|folder| folder.file_name().into_string().ok()).collect();
    names.retain(|name| name != DEFAULT && is_profile_name(name) && is_live(root, name));
    names.sort();
    let named = names.into_iter().map(|name| Profile { home: root.join("profiles").join(&name), name });
    [Profile { name: DEFAULT.into(), home: root.to_owned() }].into_iter().chain(named).collect()
}

/// Whether a profile exists. Hermes records deleted ones in `.deleted`, since a late write can recreate the folder.
fn is_live(root: &Path, name: &str) -> bool {
    root.join("profiles").join(name).is_dir() && !root.join("profiles/.deleted").join(name).exists()
}

fn profile_home(root: &Path, name: &str, named_by: &str) -> Result<PathBuf> {
    let (wanted, profiles) = (name.trim().to_lowercase(), profiles(root));
    if let Some(profile) = profiles.iter().find(|profile| profile.name == wanted) {
        return Ok(profile.home.clone());
    }
    let names: Vec<_> = profiles.iter().map(|profile| profile.name.as_str()).collect();
    let message = format!("there is no profile {name:?} in {}{named_by}", root.display());
    Err(failed(message, format!("choose one of these with --profile: {}", names.join(", "))))
}

fn is_profile_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 64 && name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || matches!(c, '_' | '-'))
}

/// The root folder, which contains `profiles`: `~/.hermes`, unless `HERMES_HOME` is outside it.
pub(crate) fn root() -> Result<PathBuf> {
    let suffix = env::var("HERMES_DATA_DIR_SUFFIX").unwrap_or_default();
    let usual = env::home_dir().map(|home| home.join(format!(".hermes{suffix}")));
    let resolved = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    match (named_home(), usual) {
        (Some(home), Some(usual)) if resolved(&home).starts_with(resolved(&usual)) => Ok(usual),
        (Some(home), _) => Ok(root_above(&home).unwrap_or(&home).to_owned()),
        (None, Some(usual)) => Ok(usual),
        (None, None) => Err(failed("this user has no home folder", "set HERMES_HOME, or name the store with --db")),
    }
}

/// The root folder, if `home` has the form `<root>/profiles/<name>`.
fn root_above(home: &Path) -> Option<&Path> {
    home.parent().filter(|parent| parent.ends_with("profiles"))?.parent()
}

/// `HERMES_HOME`, with `~` and variables expanded.
fn named_home() -> Option<PathBuf> {
    let named = env::var_os("HERMES_HOME")?;
    let Some(text) = named.to_str().map(str::trim) else { return Some(named.into()) };
    let with_variables = shellexpand::env_with_context_no_errors(text, |name| env::var(name).ok());
    (!text.is_empty()).then(|| shellexpand::tilde(&with_variables).as_ref().into())
}
