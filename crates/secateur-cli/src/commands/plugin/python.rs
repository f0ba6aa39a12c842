//! Finding Hermes's own Python, and asking it whether the plugin would load.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::failure::failed;

/// Where Hermes's installer puts its Python, relative to Hermes's root folder (usually `~/.hermes`).
const INSTALLER_PYTHON: &str = "hermes-agent/venv/bin/python";

#[derive(Debug)]
pub(super) struct Probe {
    pub(super) python: Option<PathBuf>,
    pub(super) failure: Option<String>,
    /// Whether the probe tested a plugin folder rather than an installed wheel.
    pub(super) is_of_folder: bool,
}

impl Probe {
    pub(super) fn without_asking(named: Option<&Path>, config: &Path) -> Self {
        Self { python: named.map(Path::to_owned).or_else(|| find(config)), failure: None, is_of_folder: false }
    }

    pub(super) fn run(named: Option<&Path>, config: &Path, folder: Option<&Path>) -> Result<Self> {
        let python = Self::without_asking(named, config).python;
        let failure = match python.as_deref().map(|python| ask(python, folder)).transpose() {
            // Failing to run a Python given with --python is fatal. For a detected one, --force can override it.
            Err(error) if named.is_none() => Some(error.to_string()),
            answer => answer?.flatten(),
        };
        Ok(Self { python, failure, is_of_folder: folder.is_some() })
    }
}

fn find(config: &Path) -> Option<PathBuf> {
    let mut folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    folders.extend(std::env::current_exe().ok().and_then(|us| Some(us.parent()?.to_owned())));
    let hermes = folders.iter().map(|folder| folder.join("hermes")).find(|hermes| hermes.is_file());
    let installed =
        || config.ancestors().take(4).map(|root| root.join(INSTALLER_PYTHON)).find(|python| python.is_file());
    hermes.and_then(|hermes| interpreter_of(&hermes)).or_else(installed)
}

/// The Python in a script's shebang line or, if that names none, the one in the script's virtual environment.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut first_line = String::new();
    BufReader::new(File::open(script).ok()?.take(4096)).read_line(&mut first_line).ok()?;
    let mut words = first_line.strip_prefix("#!")?.split_whitespace().map(PathBuf::from);
    let named = words.find(|word| word.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python")));
    let beside = script.canonicalize().ok()?.with_file_name("python");
    named.or_else(|| beside.parent()?.with_file_name("pyvenv.cfg").exists().then_some(beside))
}

/// Has this Python try to load the plugin. Returns the problem, or `None` if it loads.
fn ask(python: &Path, folder: Option<&Path>) -> Result<Option<String>> {
    // Use a temporary home, since importing Hermes creates files there. `-m` imports from the working folder.
    let scratch = tempfile::tempdir()?;
    let is_bare_name = python.components().count() == 1;
    let mut command = Command::new(if is_bare_name { python.to_owned() } else { std::path::absolute(python)? });
    command.args(["-B", "-m", "secateur.hermes"]).current_dir(folder.unwrap_or(scratch.path()));
    command.env("HERMES_HOME", scratch.path()).env_remove("PYTHONSAFEPATH");
    let mut user = String::new();
    // When run as root, as under sudo, switch to the folder's owner: a user's code must not run as root.
    if let Some(owner) = folder.map(fs::metadata).transpose()?.filter(|owner| owner.uid() != 0)
        && fs::metadata(&scratch)?.uid() == 0
    {
        chown(&scratch, Some(owner.uid()), Some(owner.gid()))?;
        command.uid(owner.uid()).gid(owner.gid()).env("HOME", scratch.path());
        user = format!(" as the home's owner (uid {})", owner.uid());
    }
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        failed(format!("cannot run {}{user}: {error}", python.display()), "name Hermes's own Python with --python")
    })?;
    let last_line = |bytes| String::from_utf8_lossy(bytes).lines().last().unwrap_or("it gave no answer").to_owned();
    Ok(match serde_json::from_str::<Vec<String>>(&last_line(&output.stdout)) {
        Ok(problems) => problems.into_iter().next(),
        Err(_) => Some(match last_line(&output.stderr) {
            error if error.contains("No module named 'secateur'") => "the package is not installed there".into(),
            error => error,
        }),
    })
}
