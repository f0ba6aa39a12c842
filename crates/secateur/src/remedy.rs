//! Suggested fixes for errors, as an enum, so that each front end can word them in its own terms.

/// What to do about an error, when the fix is another operation or option.
///
/// [`Error::hint`](crate::Error::hint) describes it in the library's terms. A CLI can name its own flag instead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Look up the session's id.
    ListSessions,
    /// Look up the stub's handle.
    ListStubs,
    /// Give the path of another store.
    NameStore,
    /// Give the path of the store that the undo file was written for.
    NameDeduplicatedStore,
    /// Give the path of an undo file.
    NameUndoFile,
    /// Check the store, to learn how far the damage goes.
    Check,
    /// Check the store. If it is sound, the fault is in the disk or in Secateur.
    CheckOrReport,
    /// Stop the process that has the store open, or set the `force` option.
    StopOrForce,
    /// Stop the process that has the store open, or set the `online` option.
    StopOrWorkOnline,
    /// Set the `online` option, since the store cannot be rewritten.
    WorkOnline,
    /// Free some space, or build the copy on another disk.
    FreeSpaceOrMoveWork,
    /// Free some space, set the `online` option, or build the copy on another disk.
    FreeSpaceOrWorkOnline,
    /// Finish the migration of the search indexes.
    OptimizeStorage,
    /// Thaw the sessions that are not damaged.
    ThawUndamaged,
    /// Put the right cold file back, or accept the one that is there.
    ReplaceOrAcceptColdFile,
    /// Choose another output, or allow this one to be replaced.
    RenameOrOverwrite,
    /// Recover what is left of the store, or put a backup in its place.
    Recover,
    /// Recover the file if it was a store, or else name another.
    RecoverOrNameStore,
    /// Choose another backup, or recover this one.
    RecoverBackup,
    /// Thaw the session, and import its file again.
    ThawAndImport,
    /// Move another store's cold file away, or accept it as this one's.
    RemoveOrAcceptColdFile,
}

impl Remedy {
    pub(crate) fn hint(self) -> &'static str {
        match self {
            Self::ListSessions => "list the sessions to see their ids",
            Self::ListStubs => "each stub in the live transcript ends with its handle",
            Self::NameStore => "check the path",
            Self::NameDeduplicatedStore => "name the store that was deduplicated",
            Self::NameUndoFile => "name the .undo file that the dedupe wrote",
            Self::Check => {
                "keep a copy of the file; a check of the store lists the damage, and `recover` saves what is left"
            }
            Self::CheckOrReport => "check the store; if that finds nothing, suspect the disk or report a bug",
            Self::StopOrForce => "stop that process first, or set the option `force` to go ahead beside it",
            Self::StopOrWorkOnline => "stop that process first, or set the option `online` to work beside it",
            Self::WorkOnline => "set the option `online`, which deletes through the store's triggers",
            Self::FreeSpaceOrMoveWork => "free some space, or halve the need with a `work_dir` on another disk",
            Self::FreeSpaceOrWorkOnline => "free some space, or set the option `online` or `work_dir`, which need less",
            Self::OptimizeStorage => "finish the migration with `optimize_storage` first",
            Self::ThawUndamaged => "keep the cold file; a thaw of all sessions brings back every undamaged one",
            Self::ReplaceOrAcceptColdFile => {
                "put this store's newest cold file back; if there is none, `accept_cold_file` goes on without it"
            }
            Self::RemoveOrAcceptColdFile => {
                "if it was copied here with a profile, move it away; if this store replaces a lost one, \
                 `accept_cold_file` makes it this store's"
            }
            Self::Recover => "keep the file and its side files; `recover` saves what is left, or restore a backup",
            Self::RecoverOrNameStore => "check the path; if this was a store, `recover` saves what is left of it",
            Self::RecoverBackup => "choose another backup, or `recover` this one and restore the result",
            Self::ThawAndImport => "thaw the session, and import the file again",
            Self::RenameOrOverwrite => "choose another name, or set the option `overwrite` to replace it",
        }
    }
}
