//! Damaged, unfamiliar, oversized and hostile input, through every command.
//!
//! `SECATEUR_FUZZ=N` gives each seeded test N times as many rounds, and `SECATEUR_FUZZ_SEED` is its first seed.

mod damaged;
mod fuzz;
mod hostile;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
mod mutate;
mod outputs;
mod process;
mod recover;
mod reseal;
mod stock;
mod unfamiliar;
mod wal;

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use crate::support::Home;

/// The most address space and CPU time that a command may use.
#[derive(Clone, Copy)]
struct Cap {
    mebibytes: u32,
    cpu_seconds: u32,
}

const SMALL_JOB: Cap = Cap { mebibytes: 1024, cpu_seconds: 10 };

/// A command that neither crashed nor ran into its cap.
#[derive(Debug)]
struct Ended {
    ok: bool,
    stdout: String,
    stderr: String,
}

impl Cap {
    #[track_caller]
    fn run(self, home: &Home, arguments: &[&str]) -> Ended {
        self.feed(home, arguments, b"")
    }

    #[track_caller]
    fn succeeds(self, home: &Home, arguments: &[&str]) -> String {
        let ended = self.run(home, arguments);
        assert!(ended.ok, "{arguments:?}: {}", ended.stderr);
        ended.stdout
    }

    #[track_caller]
    fn feed(self, home: &Home, arguments: &[&str], input: &[u8]) -> Ended {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
        self.read_from(home, arguments, stdin)
    }

    /// Styles are forced, since escape sequences are otherwise stripped from a pipe, whoever wrote them.
    #[track_caller]
    fn read_from(self, home: &Home, arguments: &[&str], stdin: fs::File) -> Ended {
        let plain = home.command(&[&["--yes"], arguments].concat());
        let script = format!(
            "{} && ulimit -t {} && exec \"$@\"",
            crate::support::memory_cap(u64::from(self.mebibytes) << 10),
            self.cpu_seconds
        );
        let mut capped = Command::new("sh");
        capped.args(["-c", &script, "sh"]).arg(plain.get_program()).args(plain.get_args());
        capped.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
        capped.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR").env("MALLOC_ARENA_MAX", "1");
        let output = capped.current_dir(home.path()).stdin(stdin).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let is_orderly = matches!(output.status.code(), Some(0..=2)) && !stderr.contains("panicked at");
        assert!(is_orderly, "{arguments:?} ended with {}: {stderr:.2000}\n{}", output.status, keep(home));
        assert!(output.status.success() || stderr.contains("error"), "{arguments:?} failed in silence");
        Ended { ok: output.status.success(), stdout, stderr }
    }
}

fn words(command: &str) -> Vec<&str> {
    command.split(' ').collect()
}

fn copy_files(from: &Path, to: &Path) {
    for file in fs::read_dir(from).unwrap().flatten().filter(|file| file.path().is_file()) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

fn copy_of(home: &Home) -> Home {
    let copy = Home::new();
    copy_files(home.path(), copy.path());
    copy
}

/// Saves the files of a failing round, and says where.
fn keep(home: &Home) -> String {
    let kept = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    copy_files(home.path(), &kept);
    format!("the files are in {}", kept.display())
}

/// Plays every round, also after one has failed, and names the seeds that did.
fn seeded(rounds: u64, round: impl Fn(u64, &mut Rng)) {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse::<u64>().unwrap());
    let first = setting("SECATEUR_FUZZ_SEED", 0);
    let fails = |&seed: &u64| {
        let play = std::panic::AssertUnwindSafe(|| round(seed, &mut Rng::with_seed(seed)));
        std::panic::catch_unwind(play).inspect_err(|_| eprintln!("that was seed {seed}")).is_err()
    };
    let failed: Vec<_> = (first..first + rounds * setting("SECATEUR_FUZZ", 1)).filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
