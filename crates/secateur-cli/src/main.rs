//! The `secateur` command: arguments in, one library call, a report out.

mod commands;
mod config;
mod failure;
mod home;
mod surroundings;
mod ui;

use std::process::ExitCode;

fn main() -> ExitCode {
    match commands::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => failure::report(&error),
    }
}
