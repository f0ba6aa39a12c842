//! The `secateur` command: arguments in, one library call, a report out.

mod commands;
mod config;
mod failure;
mod home;
mod surroundings;
mod ui;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = commands::Cli::parse();
    match cli.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => failure::report(&error),
    }
}
