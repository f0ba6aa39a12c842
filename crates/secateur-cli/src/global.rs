//! The flags that every command takes, and the store and config that they name.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use secateur::maintain::JournalMode;
use secateur::{ReadOnlyStore, Store};

use crate::address::Address;
use crate::config::Config;
use crate::failure::failed;
use crate::home;
use crate::surroundings::{self, Subject};
use crate::ui::{Ui, text};

#[derive(Clone, Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The store to use, instead of the one that Hermes would: a file or a postgresql:// URL [env: SECATEUR_DB]
    #[arg(long, global = true, value_name = "FILE|URL")]
    pub(crate) db: Option<PathBuf>,
    /// The Hermes profile to use
    #[arg(short, long, global = true, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// Print the result as one JSON value
    #[arg(long, global = true)]
    json: bool,
    /// Go ahead without asking
    #[arg(short, long, global = true)]
    yes: bool,
    /// Log each step to stderr
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,
}

impl Global {
    pub(crate) fn ui(&self) -> Ui {
        Ui { json: self.json, yes: self.yes }
    }

    /// Takes the store from `SECATEUR_DB`, unless a flag has chosen one.
    pub(crate) fn read_environment(&mut self) {
        if self.db.is_none() && self.profile.is_none() {
            self.db = std::env::var_os("SECATEUR_DB").filter(|name| !name.is_empty()).map(PathBuf::from);
        }
    }

    /// The flag that chooses this store on a command line. `None` for a URL, which may have a password.
    pub(crate) fn store_flag(&self) -> Option<String> {
        match (&self.db, &self.profile) {
            (Some(_), _) if self.is_on_server() => None,
            (Some(store), _) => Some(format!("--db {}", text::shell_word(store))),
            (None, profile) => profile.as_ref().map(|name| format!("-p {}", text::shell_word(Path::new(name)))),
        }
    }

    pub(crate) fn for_profile(&self, name: &str) -> Self {
        Self { profile: Some(name.to_owned()), ..self.clone() }
    }

    /// Whether the store is Hermes's own: that of a profile, or a `state.db` beside a `config.yaml`.
    pub(crate) fn is_in_hermes_home(&self) -> bool {
        self.subject().is_ok_and(|it| it.profile.is_some() || it.store.ends_with("state.db") && it.config.is_file())
    }

    /// Whether there is a sign that Hermes uses the store. If not, advice about Hermes would only confuse.
    pub(crate) fn is_used_by_hermes(&self) -> bool {
        let Ok(Subject { store, config, profile }) = self.subject() else { return false };
        let is_named_home = profile.is_some() && std::env::var_os("HERMES_HOME").is_some();
        is_named_home || config.is_file() || store.ends_with("state.db") && store.with_file_name("SOUL.md").is_file()
    }

    pub(crate) fn address(&self) -> Result<Address> {
        let of_hermes = || Ok(Address::File(home::find(self.profile.as_deref())?.join("state.db")));
        self.db.clone().map(Address::of).map_or_else(of_hermes, Ok)
    }

    pub(crate) fn is_on_server(&self) -> bool {
        matches!(self.address(), Ok(Address::Url(_)))
    }

    /// For what only a file has.
    pub(crate) fn store_path(&self) -> Result<PathBuf> {
        match self.address()? {
            Address::File(path) => Ok(path),
            Address::Url(_) => Err(failed(
                "this works only on a store in a file, not on PostgreSQL",
                "use the server's own tools, such as pg_dump and VACUUM; `sessions export` works on both",
            )),
        }
    }

    /// The path of the store's config: the profile's, or the one in the same folder as `--db`.
    pub(crate) fn config_path(&self) -> Result<PathBuf> {
        match (&self.db, self.profile.as_deref()) {
            (Some(_), None) => Ok(self.store_path()?.with_file_name("config.yaml")),
            (_, profile) => Ok(home::find(profile)?.join("config.yaml")),
        }
    }

    pub(crate) fn config(&self) -> Result<Config> {
        if self.is_on_server() && self.profile.is_none() {
            Ok(Config::defaults())
        } else {
            Config::read(self.config_path()?)
        }
    }

    pub(crate) fn subject(&self) -> Result<Subject> {
        let store = self.store_path()?;
        Ok(Subject { config: self.config_path()?, profile: home::profile_of(&store), store })
    }

    pub(crate) fn open_to_read(&self) -> Result<ReadOnlyStore> {
        Ok(self.address()?.open_to_read()?)
    }

    /// The journal mode for a store that this command creates.
    pub(crate) fn journal_mode(&self) -> Result<JournalMode> {
        let configured = self.config().ok().and_then(|config| surroundings::configured_journal_mode(&config));
        Ok(configured.unwrap_or_default().made_safe_for(&self.store_path()?))
    }

    pub(crate) fn open_to_write(&self) -> Result<Store> {
        Ok(self.address()?.open_to_write()?)
    }

    pub(crate) fn open_or_create(&self) -> Result<Store> {
        match self.address()? {
            Address::File(path) => Ok(Store::open_or_create_with(path, self.journal_mode()?)?),
            server => Ok(server.open_to_write()?),
        }
    }
}
