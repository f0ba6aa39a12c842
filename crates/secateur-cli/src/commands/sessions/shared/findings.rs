//! Printing what a check found, and what to do about it.

use crate::ui::text;
use secateur::maintain::{Finding, FindingKind};
use std::io::{self, Write};

pub(crate) fn write_findings(out: &mut dyn Write, label: &str, findings: &[Finding]) -> io::Result<()> {
    findings.iter().try_for_each(|finding| writeln!(out, "{label}{}", text::line(&finding.message)))
}

pub(crate) fn next_step(findings: &[Finding]) -> String {
    let on_a_search_index = |it: &Finding| it.object.as_ref().is_some_and(|name| name.starts_with("messages_fts"));
    let gravest = findings.iter().find(|finding| !finding.repairable && finding.kind != FindingKind::LeakedPages);
    match (gravest, findings.iter().filter(|finding| finding.repairable).count()) {
        (Some(finding), _) if on_a_search_index(finding) => {
            "`secateur sessions optimize-storage` replaces these search indexes".into()
        }
        (Some(Finding { kind: FindingKind::Pages | FindingKind::Schema, .. }), _) => crate::errors::RECOVER.into(),
        (Some(Finding { kind: FindingKind::ColdFile, .. }), _) => {
            "put this store's newest cold file back, from a backup if need be. Without one, `secateur sessions thaw \
             --all` brings back every undamaged session, and `repair --accept-cold-file` gives up the others. \
             If it came with a cloned profile, move it away"
                .into()
        }
        (None, 0) => "they only waste space, which `secateur sessions optimize` returns".into(),
        (_, 0) => "these are in the stored data, which is never altered; every command works around them".into(),
        (_, count) => format!("`secateur sessions repair` puts {count} of them right, and changes no message"),
    }
}
