//! A scratch Hermes home to run the binary in.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rusqlite::Connection;
use rusqlite::types::FromSql;
use secateur::{Message, NewSession, Store};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/coding-session.jsonl.gz");

pub(crate) struct Home(TempDir);

/// What a finished command printed.
pub(crate) struct Printed {
    pub(crate) stdout: String,
    /// Without the lines that name the stores.
    pub(crate) stderr: String,
    /// What those lines say.
    pub(crate) stores: Vec<String>,
}

/// Another process that has the store open until this is dropped.
pub(crate) struct Holder(pub(crate) Child);

impl Home {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn db(&self) -> PathBuf {
        self.path().join("state.db")
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path().join(name), bytes).unwrap();
    }

    pub(crate) fn store(&self) -> Store {
        Store::open_or_create(self.db()).unwrap()
    }

    pub(crate) fn add_session(&self, id: &str, messages: &[Message]) {
        let (mut store, mut session) = (self.store(), NewSession::default());
        session.id = Some(id.into());
        store.create_session(&session).unwrap();
        store.append_batch(id, messages).unwrap();
    }

    /// A plain connection, for setting up what the library would never write.
    pub(crate) fn sql(&self) -> Connection {
        Connection::open(self.db()).unwrap()
    }

    pub(crate) fn scalar<T: FromSql>(&self, query: &str) -> T {
        self.sql().query_row(query, [], |row| row.get(0)).unwrap()
    }

    pub(crate) fn hold(&self) -> Holder {
        let store = std::fs::File::open(self.db()).unwrap();
        Holder(Command::new("sleep").arg("600").stdin(store).spawn().unwrap())
    }

    /// The binary, with this folder as its home and working folder, and no terminal.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_secateur"));
        command.args(arguments).current_dir(self.path()).stdin(Stdio::null());
        command.env("HOME", self.path()).env("HERMES_HOME", self.path()).env("TZ", "UTC");
        command
    }

    #[track_caller]
    pub(crate) fn exits(&self, status: i32, arguments: &[&str]) -> Printed {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(output.status.code(), Some(status), "{arguments:?}\n{stdout}\n{stderr}");
        let stores = stderr.lines().filter_map(|line| line.strip_prefix("store: ")).map(String::from).collect();
        let stderr = stderr.split_inclusive('\n').filter(|line| !line.starts_with("store: ")).collect();
        Printed { stdout, stderr, stores }
    }

    #[track_caller]
    pub(crate) fn run(&self, arguments: &[&str]) -> Printed {
        self.exits(0, arguments)
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[&["--json", "--yes"], arguments].concat()).stdout).unwrap()
    }

    /// Requires exit status 1, these words in the error, and a hint.
    #[track_caller]
    pub(crate) fn refuses(&self, arguments: &[&str], words: &str) -> Printed {
        let printed = self.exits(1, arguments);
        assert!(printed.stderr.contains(words) && printed.stderr.contains("hint:"), "{}", printed.stderr);
        printed
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// A request, then so many `terminal` calls, each with a different result of about this many characters.
pub(crate) fn tool_rounds(rounds: usize, chars: usize) -> Vec<Message> {
    let round = |number| {
        let (id, line) = (format!("call_{number}"), format!("output{number} of the build\n"));
        let call = Message::tool_call(&id, "terminal", r#"{"command": "make"}"#);
        [call, Message::tool_result(&id, line.repeat(chars / line.len()))]
    };
    [Message::new("user", "start")].into_iter().chain((0..rounds).flat_map(round)).collect()
}

/// A shell command that limits the address space. macOS refuses such a limit, so there memory is not checked.
pub(crate) fn memory_cap(kibibytes: u64) -> String {
    if cfg!(target_os = "linux") { format!("ulimit -v {kibibytes}") } else { "true".into() }
}
