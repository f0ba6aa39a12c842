//! The `secateur` command: arguments in, one library call, a report out.

mod commands;
mod config;
mod errors;
mod failure;
mod global;
mod home;
mod surroundings;
mod ui;

use std::process::ExitCode;

fn main() -> ExitCode {
    match commands::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => errors::report(&error),
    }
}
