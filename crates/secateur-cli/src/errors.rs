//! Printing errors, with hints that name our commands and flags.

use std::process::ExitCode;

use secateur::{Remedy, transfer};

use crate::failure::{Failure, failed};
use crate::ui;

pub(crate) const RECOVER: &str = "stop Hermes and keep the file with its side files; `secateur sessions recover --output \
                                  FILE` saves what is left, and `sessions restore` puts that or a backup in place";

/// An error and its causes, in one line. It stops at a library error, whose message already includes its cause.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let library_error = error.chain().position(|cause| cause.is::<secateur::Error>());
    let shown = error.chain().take(library_error.map_or(usize::MAX, |at| at + 1));
    shown.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Prints an error with its hint.
pub(crate) fn report(error: &anyhow::Error) -> ExitCode {
    let own = error.downcast_ref::<Failure>();
    ui::error(describe(error));
    let from_library = || error.downcast_ref::<secateur::Error>().and_then(|error| hint(error.remedy(), error.hint()));
    if let Some(hint) = own.map(|failure| failure.hint.as_str()).or_else(from_library) {
        ui::hint(hint);
    }
    ExitCode::from(own.map_or(1, |failure| failure.status))
}

/// Prints all failures but the last, which it returns as the error. Succeeds if there are none.
pub(crate) fn require_no_failures(failures: &[transfer::Failure]) -> anyhow::Result<()> {
    let Some((last, others)) = failures.split_last() else { return Ok(()) };
    for (failure, next) in others.iter().zip(&failures[1..]) {
        ui::error(&failure.error);
        hint(failure.remedy, failure.hint.as_deref())
            .into_iter()
            .filter(|_| failure.hint != next.hint)
            .for_each(ui::hint);
    }
    Err(failed(&last.error, hint(last.remedy, last.hint.as_deref()).unwrap_or("run the command again")))
}

/// The library's hint, with our own commands and flags in place of its methods and options.
fn hint(remedy: Option<Remedy>, library_hint: Option<&str>) -> Option<&str> {
    let Some(remedy) = remedy else { return library_hint };
    Some(match remedy {
        Remedy::ListSessions => "`secateur sessions list` shows the ids",
        Remedy::ListStubs => "`secateur context show` lists the stubs",
        Remedy::NameStore => "check the path; --db FILE, --profile NAME or HERMES_HOME names another store",
        Remedy::NameDeduplicatedStore => "name the store that was deduplicated, with --db or --profile",
        Remedy::NameUndoFile => "name the .undo file that `sessions dedupe` printed",
        Remedy::Check => {
            "`secateur sessions check` lists the damage; keep a copy of the file. `secateur sessions recover --output FILE` \
             saves what is left"
        }
        Remedy::Recover => RECOVER,
        Remedy::RecoverOrNameStore => {
            "name a Hermes state.db; if this was one, `secateur sessions recover --output FILE` saves what is left of it"
        }
        Remedy::RecoverBackup => {
            "choose another backup, or run `secateur sessions recover --source BACKUP --output FILE` and restore that"
        }
        Remedy::CheckOrReport => {
            "run `secateur sessions check`; if that finds nothing, suspect the disk or report a bug"
        }
        Remedy::StopOrForce => "stop that process first, or add --force to go ahead beside it",
        Remedy::StopOrWorkOnline => "stop that process first, or add --online to work beside it",
        Remedy::WorkOnline => "`secateur sessions dedupe --online` deletes through its triggers",
        Remedy::FreeSpaceOrMoveWork => "free some space, or halve the need with --work-dir on another disk",
        Remedy::FreeSpaceOrWorkOnline => "free some space, or add --online or --work-dir, which need less",
        Remedy::OptimizeStorage => "run `secateur sessions optimize-storage` first",
        Remedy::ThawUndamaged => {
            "keep the cold file; `secateur sessions thaw --all` brings back every undamaged session"
        }
        Remedy::ReplaceOrAcceptColdFile => {
            "put this store's newest cold file back; if there is none, `secateur sessions repair --accept-cold-file` \
             goes on without it"
        }
        Remedy::RemoveOrAcceptColdFile => {
            "if it was copied here, as by cloning a profile, move it away; if this store replaces a lost one, \
             `secateur sessions repair --accept-cold-file` makes it this store's"
        }
        Remedy::ThawAndImport => "run `secateur sessions thaw SESSION`, and import the file again",
        Remedy::RenameOrOverwrite => "choose another name, or add --force to replace it",
        _ => return library_hint,
    })
}
