//! The tests' own connection to the server.

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, NoTls, Row};

pub(crate) fn url() -> String {
    std::env::var("SECATEUR_TEST_SERVER").expect("SECATEUR_TEST_SERVER must name a server")
}

/// A transaction in one schema.
pub(crate) struct Session {
    client: Client,
    runtime: Runtime,
}

impl Session {
    pub(crate) fn begin(schema: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (client, driver) = runtime.block_on(tokio_postgres::connect(&url(), NoTls)).unwrap();
        runtime.spawn(driver);
        runtime.block_on(client.batch_execute(&format!("BEGIN; SET LOCAL search_path = {schema}"))).unwrap();
        Self { client, runtime }
    }

    #[track_caller]
    pub(crate) fn query(&self, sql: &str, values: &[(&(dyn ToSql + Sync), Type)]) -> Vec<Row> {
        self.runtime.block_on(self.client.query_typed(sql, values)).unwrap()
    }

    #[track_caller]
    pub(crate) fn commit_with(self, sql: &str) {
        self.runtime.block_on(self.client.batch_execute(&format!("{sql}; COMMIT"))).unwrap();
    }
}
