//! One blocking connection, which sends several statements before it waits for their answers.

use std::time::Duration;
use std::{panic, thread};

use futures_util::future::join_all;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::failure::{Cause, Failure};
use super::settings::{Purpose, Settings};
use super::statement::Statement;
use crate::error::ErrorKind;

pub(super) struct Connection {
    client: Client,
    /// Whether the server would acknowledge a commit before it is on disk, unless it is told otherwise.
    pub(super) commits_lazily: bool,
    runtime: OwnRuntime,
}

/// A runtime that runs only while its one caller waits, so that no answer has to pass between threads.
struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    fn wait_for<T: Send>(
        &self,
        patience: Duration,
        work: impl Future<Output = Result<T, Failure>> + Send,
    ) -> Result<T, Failure> {
        let timed_out = || Failure::lost(format!("the server did not answer in {} s", patience.as_secs()));
        let wait = || self.0.as_ref()?.block_on(async { tokio::time::timeout(patience, work).await.ok() });
        // Tokio panics if a thread that runs async code blocks on another runtime.
        let outcome = match Handle::try_current() {
            Ok(_) => thread::scope(|scope| scope.spawn(wait).join()).unwrap_or_else(|it| panic::resume_unwind(it)),
            Err(_) => wait(),
        };
        outcome.unwrap_or_else(|| Err(timed_out()))
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Connection {
    pub(super) fn open(settings: &Settings) -> Result<Self, Failure> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = OwnRuntime(Some(runtime.map_err(|error| Failure::lost(error.to_string()))?));
        let (client, about) = runtime.wait_for(settings.connect_timeout, async {
            let (client, driver) = settings.driver.connect(settings.tls.clone()).await.map_err(Failure::to_connect)?;
            tokio::spawn(driver);
            let about = "SELECT current_setting('server_encoding'), current_setting('transaction_read_only'),
                                current_setting('synchronous_commit')";
            let row = client.query_typed_one(about, &[]).await?;
            let about: [String; 3] = [row.try_get(0)?, row.try_get(1)?, row.try_get(2)?];
            Ok((client, about))
        })?;
        let [encoding, is_read_only, synchronous_commit] = about;
        if encoding != "UTF8" {
            let message = format!("the database's encoding is {encoding}, not UTF-8");
            let hint = "create a database with ENCODING 'UTF8' and TEMPLATE template0";
            return Err(Failure::new(Cause::Lasting, ErrorKind::Unsupported, message, hint));
        }
        if is_read_only == "on" && settings.purpose == Purpose::Writing {
            return Err(Failure::read_only());
        }
        Ok(Self { client, commits_lazily: synchronous_commit == "off", runtime })
    }

    /// Runs the statements in one round trip, and returns the rows of the last.
    pub(super) fn exchange(&self, statements: &[Statement], settings: &Settings) -> Result<Vec<Row>, Failure> {
        let schema = format!("\"{}\".", settings.schema.replace('"', "\"\""));
        let run = async |statement: &Statement| {
            let sql = statement.sql.replace("secateur.", &schema);
            if statement.is_script {
                return self.client.batch_execute(&sql).await.map(|()| Vec::new());
            }
            let values = statement.values.iter().map(|(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone()));
            self.client.query_typed(&sql, &Vec::from_iter(values)).await
        };
        // The driver sends each statement when it is first polled, and they are polled in order.
        let answers = join_all(Vec::from_iter(statements.iter().map(run)));
        self.runtime.wait_for(settings.reply_timeout, async {
            answers.await.into_iter().try_fold(Vec::new(), |_, rows| Ok(rows?))
        })
    }
}
