//! Exporting to a file or a folder of files. They are written under temporary names, and moved into place at the end.

use std::io::BufWriter;
use std::path::{Path, PathBuf};

use super::plan::name_of;
use crate::disk::Draft;
use crate::disk::owner::create_folder;
use crate::disk::target::require_free;
use crate::engine::sqlite::output::require_safe_output;
use crate::error::{Error, ErrorKind, InFile, Result};
use crate::hermes::cell::Cell;
use crate::ops::client::Client;
use crate::progress::Progress;
use crate::remedy::Remedy;
use crate::transfer::export::plan::{ExportFormat, ExportOptions, ExportPlan};
use crate::transfer::export::writer::{ExportReport, Exporter};

pub(crate) fn export(
    client: &Client,
    plan: &ExportPlan,
    options: &ExportOptions,
    out: &Path,
    progress: &dyn Progress,
) -> Result<ExportReport> {
    let is_markdown = options.format == ExportFormat::Markdown;
    let is_folder = out.is_dir()
        || out.as_os_str().as_encoded_bytes().ends_with(b"/")
        || is_markdown && !out.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
    let files =
        if is_folder { files_in(out, plan, options.format) } else { vec![(out.to_owned(), plan.groups.concat())] };
    if is_folder && !out.is_dir() {
        require_safe_output(out, Some(client.engine.location()))?;
        require_free(out, false)?;
        create_folder(out).in_file(out)?;
    }
    for (path, _) in &files {
        require_safe_output(path, Some(client.engine.location()))?;
        require_free(path, options.overwrite)?;
    }

    let mut exporter = Exporter::start(client, plan, options, progress)?;
    let draft = Draft::beside(&if is_folder { out.join("export") } else { out.to_owned() })?;
    let mut written = Vec::new();
    for (at, (path, ids)) in files.iter().enumerate() {
        let mut file = BufWriter::with_capacity(1 << 16, draft.create(&at.to_string()).in_file(path)?);
        exporter
            .write_file(ids, &mut file)
            .map_err(|error| error.at(format_args!("{} was not written", path.display())))?;
        if !exporter.headings.is_empty() || files.len() == 1 {
            written.push((at, path));
        }
    }
    // What damage has cut short must not replace an earlier export, which may be the only whole one.
    let of_store = exporter.report.failures.iter().find(|failure| failure.remedy == Some(Remedy::Check));
    if let Some((failure, (_, path))) = of_store.zip(written.iter().find(|(_, path)| path.exists())) {
        let message = format!("{} stays, since the new export is incomplete: {}", path.display(), failure.error);
        return Err(Error::new(ErrorKind::Damaged, message).with_hint("export under another name"));
    }
    for (at, path) in written {
        draft.publish(&at.to_string(), path, options.overwrite)?;
        exporter.report.files.push(path.clone());
    }
    Ok(exporter.report)
}

fn files_in(folder: &Path, plan: &ExportPlan, format: ExportFormat) -> Vec<(PathBuf, Vec<Cell>)> {
    let ending = match format {
        ExportFormat::Jsonl => "jsonl",
        ExportFormat::Markdown => "md",
        ExportFormat::Html => "html",
        ExportFormat::Openai => "openai.jsonl",
    };
    let named =
        |group: &Vec<Cell>| (folder.join(format!("{}.{ending}", file_stem(&group[group.len() - 1]))), group.clone());
    match format == ExportFormat::Markdown || plan.sessions.len() == 1 {
        true => plan.groups.iter().map(named).collect(),
        false => vec![(folder.join(format!("hermes_sessions.{ending}")), plan.groups.concat())],
    }
}

/// A file name for a session id: the id itself if it is safe on any file system, or else a sanitised form plus a hash.
fn file_stem(id: &Cell) -> String {
    let name = name_of(id);
    let harmless = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c.to_ascii_lowercase() } else { '_' };
    let stem: String = name.chars().map(harmless).skip_while(|&c| c == '-').take(80).collect();
    match stem == name && !name.is_empty() {
        true => stem,
        false => format!("{stem}.{}", &blake3::hash(id.bytes().unwrap_or(name.as_bytes())).to_hex()[..10]),
    }
}
