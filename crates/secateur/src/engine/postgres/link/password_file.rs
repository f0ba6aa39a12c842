//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The password on the first line that matches the host, port, database and user.
pub(super) fn look_up(file: &Path, wanted: [&str; 4]) -> Option<String> {
    if fs::metadata(file).ok()?.mode() & 0o077 != 0 {
        tracing::warn!("{} is ignored, since other users can read it", file.display());
        return None;
    }
    fs::read_to_string(file).ok()?.trim_start_matches('\u{feff}').lines().map(fields).find_map(|fields| {
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| matches)
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(chars.next()),
            c => field.push(c),
        }
    }
    fields.push(field);
    fields
}
