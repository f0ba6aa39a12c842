//! Installing and removing the nightly job, with whichever scheduler answers.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use secateur::maintain::create_folder;
use serde_json::json;

use super::job::Job;
use crate::failure::failed;
use crate::global::Global;
use crate::ui::{self, text};

/// A scheduler that runs jobs for this user, and how to tell it about ours.
struct Scheduler {
    name: &'static str,
    program: &'static str,
    files: Vec<(PathBuf, String)>,
    /// The arguments with which `program` succeeds if the scheduler is running.
    probe: Vec<String>,
    start: Vec<Vec<String>>,
    stop: Vec<String>,
}

fn words<const N: usize>(words: [&str; N]) -> Vec<String> {
    words.map(String::from).into()
}

fn schedulers(job: &Job) -> Result<[Scheduler; 2]> {
    let home = env::home_dir().ok_or_else(|| failed("this user has no home folder", "set HOME"))?;
    let config = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let units = config.unwrap_or(home.join(".config")).join("systemd/user");
    let timer = format!("{}.timer", job.name);
    let plist = home.join(format!("Library/LaunchAgents/{}.plist", job.name));
    let domain = format!("gui/{}", rustix::process::getuid().as_raw());
    let systemd = Scheduler {
        name: "systemd",
        program: "systemctl",
        files: vec![
            (units.join(format!("{}.service", job.name)), job.systemd_service()),
            (units.join(&timer), job.systemd_timer()),
        ],
        probe: words(["--user", "show-environment"]),
        start: vec![words(["--user", "daemon-reload"]), words(["--user", "enable", "--now", &timer])],
        stop: words(["--user", "disable", "--now", &timer]),
    };
    let launchd = Scheduler {
        name: "launchd",
        program: "launchctl",
        probe: words(["print", &domain]),
        start: vec![words(["bootstrap", &domain, &plist.to_string_lossy()])],
        stop: words(["bootout", &format!("{domain}/{}", job.name)]),
        files: vec![(plist, job.launchd_plist())],
    };
    Ok([systemd, launchd])
}

impl Scheduler {
    fn ask(&self, arguments: &[String]) -> Result<()> {
        let output = Command::new(self.program).args(arguments).stdin(Stdio::null()).output()?;
        if output.status.success() {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let message = format!("`{} {}` failed: {}", self.program, arguments.join(" "), said.trim());
        Err(failed(message, "nothing is scheduled; see to that error, and run this again"))
    }

    fn is_installed(&self) -> bool {
        self.files.iter().any(|(path, _)| path.exists())
    }

    fn install(&self) -> Result<()> {
        self.remove()?;
        let write = |(path, text): &(PathBuf, String)| {
            let written = path.parent().map_or(Ok(()), create_folder).and_then(|()| fs::write(path, text));
            written.with_context(|| format!("{} was not written", path.display()))
        };
        let installed = self.files.iter().try_for_each(write);
        installed.and_then(|()| self.start.iter().try_for_each(|arguments| self.ask(arguments))).inspect_err(|_| {
            _ = self.remove();
        })
    }

    fn remove(&self) -> Result<()> {
        if self.is_installed() {
            // This fails if the job is not loaded, which is as good.
            _ = self.ask(&self.stop);
        }
        let mut installed = self.files.iter().map(|(path, _)| path).filter(|path| path.exists());
        installed.try_for_each(|path| fs::remove_file(path).with_context(|| format!("{} stays", path.display())))
    }
}

pub(super) fn set(job: &Job, is_on: bool, dry_run: bool, global: &Global) -> Result<()> {
    let of_all = job.named_for_all_profiles();
    if !is_on && of_all.name != job.name && schedulers(&of_all)?.iter().any(Scheduler::is_installed) {
        ui::note("the nightly tidy of all profiles stays; --schedule off with --all-profiles removes it");
    }
    let is_wanted = |it: &Scheduler| if is_on { it.ask(&it.probe).is_ok() } else { it.is_installed() };
    let Some(scheduler) = schedulers(job)?.into_iter().find(is_wanted) else {
        let line = is_on.then(|| job.cron_line());
        let result = json!({"scheduled": false, "scheduler": is_on.then_some("cron"), "files": [], "cron_line": line});
        global.ui().print(&result, |out| {
            writeln!(out, "{}", line.as_deref().unwrap_or("No such nightly tidy is installed."))
        })?;
        match is_on {
            true => ui::note("neither systemd nor launchd runs for this user; add that line with `crontab -e`"),
            false => ui::hint(format_args!("if you added it to cron, remove the line that ends in `{}`", job.name)),
        }
        return Ok(());
    };
    let verb = match (is_on, dry_run) {
        (true, true) => "Would install",
        (false, true) => "Would remove",
        (true, false) => scheduler.install().map(|()| "Installed")?,
        (false, false) => scheduler.remove().map(|()| "Removed")?,
    };
    let files: Vec<_> = scheduler.files.iter().map(|(path, _)| path.to_string_lossy()).collect();
    let result = json!({"scheduled": scheduler.is_installed(), "scheduler": scheduler.name, "files": files});
    global.ui().print(&result, |out| {
        writeln!(out, "{verb} the nightly tidy, with {}:", scheduler.name)?;
        files.iter().try_for_each(|file| writeln!(out, "  {}", text::line(file)))
    })?;
    if is_on && scheduler.name == "systemd" {
        ui::hint("on a server, `loginctl enable-linger` keeps it running while you are logged out");
    }
    Ok(())
}
