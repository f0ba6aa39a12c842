//! Exporting to stdout.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use secateur::ReadOnlyStore;
use secateur::transfer::{ExportOptions, ExportPlan, ExportReport};

use crate::ui::text;

pub(super) fn export(store: &ReadOnlyStore, plan: &ExportPlan, options: &ExportOptions) -> Result<ExportReport> {
    let mut out = Stdout { is_terminal: io::stdout().is_terminal(), is_closed: false };
    let report = store.export_to(plan, options, &mut BufWriter::with_capacity(1 << 16, &mut out), &());
    if out.is_closed { Err(io::Error::from(io::ErrorKind::BrokenPipe).into()) } else { Ok(report?) }
}

/// Stdout that records a broken pipe, and escapes control characters when it is a terminal.
struct Stdout {
    is_terminal: bool,
    is_closed: bool,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match self.is_terminal {
            true => io::stdout().write_all(text::block(&String::from_utf8_lossy(bytes)).as_bytes()),
            false => io::stdout().write_all(bytes),
        };
        let written = written.and_then(|()| io::stdout().flush());
        self.is_closed |= written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
