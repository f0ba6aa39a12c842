//! The `secateur` command-line program. Each command parses its arguments, calls the library and prints a report.

mod address;
mod commands;
mod config;
mod errors;
mod failure;
mod global;
mod home;
mod surroundings;
mod ui;
mod when;

use std::process::ExitCode;

fn main() -> ExitCode {
    match commands::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => errors::report(&error),
    }
}
