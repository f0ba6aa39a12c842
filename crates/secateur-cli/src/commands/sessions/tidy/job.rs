//! The nightly tidy as a command line, written out for systemd, launchd and cron.

use std::path::{Path, PathBuf, absolute};

use anyhow::Result;

use super::Args;
use crate::failure::misused;
use crate::global::Global;
use crate::home;
use crate::ui::text;

const HOUR: u8 = 3;
const MINUTE: u8 = 30;

#[derive(Clone)]
pub(super) struct Job {
    /// The same for every job on the same stores, so that a new one replaces the old.
    pub(super) name: String,
    /// The program and its arguments. Every path is absolute, as a scheduler has no useful working folder.
    words: Vec<String>,
    hermes_root: String,
}

fn name_for(target: &str) -> String {
    format!("secateur-tidy-{}", &blake3::hash(target.as_bytes()).to_hex()[..8])
}

fn spelled(path: &Path) -> Result<String> {
    let path = absolute(path)?;
    path.to_str().filter(|text| !text.contains(char::is_control)).map(String::from).ok_or_else(|| {
        let message = format!("{path:?} has characters that a schedule cannot hold");
        misused(message, "choose a plainer name, or a symbolic link to it")
    })
}

/// This program, by its name on the PATH if it has one. A package manager keeps that name through an upgrade, but not
/// the file that it links to.
fn lasting_program() -> Result<PathBuf> {
    let program = std::env::current_exe()?.canonicalize()?;
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut names = std::env::split_paths(&folders).map(|folder| folder.join("secateur"));
    Ok(names.find(|name| name.is_absolute() && name.canonicalize().is_ok_and(|it| it == program)).unwrap_or(program))
}

impl Job {
    pub(super) fn of(args: &Args, global: &Global) -> Result<Self> {
        let hermes_root = spelled(&home::root()?)?;
        let mut words = vec![spelled(&lasting_program()?)?, "sessions".into(), "tidy".into(), "--yes".into()];
        let target = match args.profiles.all_profiles {
            true => {
                words.push("--all-profiles".into());
                hermes_root.clone()
            }
            false => {
                let store = spelled(&global.store_path()?)?;
                words.extend(["--db".into(), store.clone()]);
                store
            }
        };
        let backup_to = args.backup_to.as_deref().map(spelled).transpose()?;
        let age = args.freeze_after.as_ref().map(|age| age.split_whitespace().collect::<Vec<_>>().join(" "));
        let options =
            [("--backup-to", backup_to), ("--keep", args.keep.map(|it| it.to_string())), ("--freeze-after", age)];
        words.extend(options.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten());
        Ok(Self { name: name_for(&target), words, hermes_root })
    }

    /// This job, under the name that the one for all profiles has.
    pub(super) fn named_for_all_profiles(&self) -> Self {
        Self { name: name_for(&self.hermes_root), ..self.clone() }
    }

    pub(super) fn systemd_service(&self) -> String {
        let quoted = |word: &str| format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"));
        // systemd expands variables in the arguments, but not in the program's own path.
        let arguments = self.words[1..].iter().map(|word| quoted(word).replace('$', "$$"));
        let command = [quoted(&self.words[0])].into_iter().chain(arguments).collect::<Vec<_>>().join(" ");
        let environment = quoted(&format!("HERMES_HOME={}", self.hermes_root));
        format!(
            "[Unit]\nDescription=Upkeep of Hermes's session store\n\n\
             [Service]\nType=oneshot\nEnvironment={environment}\nExecStart={command}\n"
        )
    }

    /// `Persistent` makes up for a night on which the machine was off.
    pub(super) fn systemd_timer(&self) -> String {
        format!(
            "[Unit]\nDescription=Nightly upkeep of Hermes's session store\n\n\
             [Timer]\nOnCalendar=*-*-* {HOUR:02}:{MINUTE}:00\nPersistent=true\n\n[Install]\nWantedBy=timers.target\n"
        )
    }

    pub(super) fn launchd_plist(&self) -> String {
        let string = |text: &str| format!("<string>{}</string>", html_escape::encode_text(text));
        let arguments: String = self.words.iter().map(|word| format!("    {}\n", string(word))).collect();
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\">\n<dict>\n  \
             <key>Label</key>{}\n  \
             <key>ProgramArguments</key>\n  <array>\n{arguments}  </array>\n  \
             <key>EnvironmentVariables</key><dict><key>HERMES_HOME</key>{}</dict>\n  \
             <key>StartCalendarInterval</key>\n  \
             <dict><key>Hour</key><integer>{HOUR}</integer><key>Minute</key><integer>{MINUTE}</integer></dict>\n\
             </dict>\n</plist>\n",
            string(&self.name),
            string(&self.hermes_root),
        )
    }

    pub(super) fn cron_line(&self) -> String {
        let quoted = |word: &String| text::shell_word(Path::new(word));
        let command = self.words.iter().map(quoted).collect::<Vec<_>>().join(" ");
        // cron turns a bare `%` into a line break.
        let command = format!("HERMES_HOME={} {command}", quoted(&self.hermes_root)).replace('%', "\\%");
        format!("{MINUTE} {HOUR} * * * {command} # {}", self.name)
    }
}
