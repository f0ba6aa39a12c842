//! Running a command on the store of every profile.

use anyhow::Result;
use serde_json::{Value, json};

use crate::failure::failed;
use crate::global::Global;
use crate::ui::{self, text};
use crate::{errors, home};

#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Profiles {
    /// Do so for the store of every profile
    #[arg(long)]
    pub(crate) all_profiles: bool,
}

impl Profiles {
    /// Runs `command` once, or once for each profile. A failure in one profile does not stop the others.
    ///
    /// With `--json`, the results form one array, in which each object names its profile and store.
    pub(crate) fn run(self, global: &Global, command: impl Fn(&Global) -> Result<()>) -> Result<()> {
        if !self.all_profiles {
            return command(global);
        }
        let mut results = Vec::new();
        let mut failures = Vec::new();
        for profile in home::profiles_with_a_store()? {
            if !global.ui().json {
                global.ui().print(&(), |out| writeln!(out, "Profile {}", profile.name))?;
            }
            let global = global.for_profile(&profile.name);
            ui::suggest_commands_with(global.store_flag());
            let (outcome, printed) = ui::collect_json(|| command(&global));
            let items = printed.into_iter().flat_map(|result| match result {
                Value::Array(items) => items,
                result => vec![result],
            });
            for mut item in items {
                item["profile"] = json!(profile.name);
                item["store"] = json!(profile.home.join("state.db").to_string_lossy());
                results.push(item);
            }
            if let Err(error) = outcome {
                errors::report(&error.context(format!("profile {}", profile.name)));
                failures.push(profile.name);
            }
            if ui::is_stop_requested() {
                break;
            }
        }
        global.ui().print(&results, |_| Ok(()))?;
        match failures.is_empty() {
            true => Ok(()),
            false => {
                Err(failed(format!("it failed for: {}", text::line(&failures.join(", "))), "see the errors above"))
            }
        }
    }
}
