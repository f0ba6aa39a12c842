//! Recovering a damaged store by reading its pages ourselves. The source is only ever read, and never through SQLite,
//! which could remove its WAL.

mod file;
pub(crate) mod report;
mod salvage;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use file::image::Image;
use file::logs::{self, Log};
use report::{RecoverReport, SessionState};
use salvage::{Census, Salvage};

use crate::disk::target::require_free;
use crate::disk::{Draft, beside, folder_of, suffix};
use crate::engine::check::FindingKind;
use crate::engine::sqlite::cold::{self, ColdFile};
use crate::engine::sqlite::holders::require_no_holders;
use crate::engine::sqlite::maintain::check::check_contents;
use crate::engine::sqlite::output::require_safe_output;
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::progress::Progress;
use crate::remedy::Remedy;
use crate::setters::setters;

const DRAFT: &str = "store";

/// What [`recover`] writes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct RecoverOptions {
    /// The new store, which must not exist. Without one, the source is only inspected.
    pub output: Option<PathBuf>,
    /// Where an inspection keeps its temporary store. By default the system's folder for temporary files.
    pub work_dir: Option<PathBuf>,
    /// Also keep the rows that seem deleted or fail their checks. That can bring back text that was deleted on purpose.
    pub keep_doubtful: bool,
}

setters!(RecoverOptions {
    with_output => output: some_into PathBuf,
    with_work_dir => work_dir: some_into PathBuf,
    with_keep_doubtful => keep_doubtful: bool,
});

/// Writes a new store from whatever can be read of a damaged one, and copies its cold file to beside that.
///
/// No process may have the source open, not even this one. Losses are in the report, and are no error.
pub fn recover(source: impl AsRef<Path>, options: &RecoverOptions, progress: &dyn Progress) -> Result<RecoverReport> {
    let source = source.as_ref();
    if !source.is_file() {
        let error = Error::new(ErrorKind::NotFound, "there is no such file").with_remedy(Remedy::NameStore);
        return Err(error.at(source.display()));
    }
    require_no_holders(source)?;
    let scratch;
    let draft = match &options.output {
        Some(output) => draft_for(output, source)?,
        None => {
            let parent = options.work_dir.as_ref();
            scratch =
                parent.map_or_else(tempfile::tempdir, tempfile::tempdir_in).in_file(parent.map_or(source, |it| it))?;
            Draft::beside(&scratch.path().join(DRAFT))?
        }
    };
    let mut report = RecoverReport::default();
    draft.create(DRAFT)?;
    salvage_into(&draft.path(DRAFT), &source.canonicalize()?, options, progress, &mut report).map_err(|error| {
        let is_of_output = matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::Io);
        error.at(if is_of_output { folder_of(draft.folder()) } else { source }.display())
    })?;
    let has_cold_file = copy_cold_file(source, &draft, &mut report)?;
    report.findings = check_contents(&draft.path(DRAFT), progress)?.findings;
    sum_up(&mut report);
    if let Some(output) = &options.output {
        if has_cold_file {
            draft.publish(&draft_cold(), report.cold_file.insert(beside(output, suffix::COLD)), true)?;
        }
        draft.publish(DRAFT, report.output.insert(output.clone()), false)?;
    }
    Ok(report)
}

fn draft_for(output: &Path, source: &Path) -> Result<Draft> {
    require_safe_output(output, Some(source))?;
    require_free(output, false).map_err(|error| error.with_hint("choose another name"))?;
    Draft::beside(output)
}

fn salvage_into(
    draft: &Path,
    source: &Path,
    options: &RecoverOptions,
    progress: &dyn Progress,
    report: &mut RecoverReport,
) -> Result<()> {
    let file = File::open(source)?;
    let read_log = |suffix, read: fn(File) -> Option<Log>| {
        let path = beside(source, suffix);
        Ok::<_, io::Error>(path.is_file().then(|| File::open(path)).transpose()?.and_then(read))
    };
    let (log, name) = match read_log(suffix::WAL, logs::wal)? {
        Some(wal) => (Some(wal), "WAL"),
        None => (read_log(suffix::JOURNAL, logs::journal)?, "rollback journal"),
    };
    let image = Image::of(&file, file.metadata()?.len(), log.as_ref()).ok_or_else(|| {
        Error::new(ErrorKind::NotAStore, "no page of a SQLite database is left in it")
            .with_hint("keep the file; name another, or restore a backup")
    })?;
    let alone = Census::take(image, progress);
    let with_log = log.as_ref().and_then(|log| image.with_log(log)).map(|image| Census::take(image, progress));
    // Nothing ties a log to its file. One that makes the file agree less with itself is from another generation.
    let (census, stray) = match (alone, with_log) {
        (Ok(alone), Some(Ok(logged))) if logged.disagreements > alone.disagreements => {
            report.notes.push(format!("the {name} does not fit the file, so only its new messages were taken"));
            (alone, Some(logged))
        }
        (_, Some(Ok(logged))) => {
            report.notes.push(format!("the {name} was applied"));
            (logged, None)
        }
        (alone, _) => {
            report.notes.extend(log.as_ref().map(|_| format!("the {name} could not be used")));
            (alone?, None)
        }
    };
    let catalog = &census.survey.catalog;
    if catalog.tables.iter().any(|table| table.root == 0 && ["messages", "sessions"].contains(&&*table.name)) {
        report.notes.push("the schema is partly lost, so the column order was inferred from the rows".into());
        report.lost.tables.push("sqlite_schema".into());
    }
    let salvage = Salvage {
        census: &census,
        stray: stray.as_ref(),
        keeps_doubtful: options.keep_doubtful,
        builds_search_indexes: options.output.is_some(),
        progress,
    };
    salvage.write(draft, report)
}

/// Returns whether there is one. A cold file that cannot be opened is left where it is.
fn copy_cold_file(source: &Path, draft: &Draft, report: &mut RecoverReport) -> Result<bool> {
    match ColdFile::open(&cold::path_for(source)) {
        Ok(Some(cold)) => cold.copy_to(&draft.create(&draft_cold())?).map(|_| true),
        Ok(None) => Ok(false),
        Err(error) => {
            report.notes.push(format!("the cold file was not copied: {error}"));
            Ok(false)
        }
    }
}

/// A stub whose original is gone also makes its session holed.
fn sum_up(report: &mut RecoverReport) {
    let stranded = report.findings.iter().filter(|finding| finding.kind == FindingKind::LostOriginal);
    let stranded: std::collections::HashSet<_> = stranded.filter_map(|finding| finding.session_id.as_ref()).collect();
    for session in &mut report.sessions {
        if stranded.contains(&session.id) {
            session.state = SessionState::Holed;
        }
        if session.state == SessionState::Holed {
            report.lost.sessions.push(session.id.clone());
        }
    }
}

/// The draft's name for the cold file, by which the new store finds it there.
fn draft_cold() -> String {
    format!("{DRAFT}{}", suffix::COLD)
}
