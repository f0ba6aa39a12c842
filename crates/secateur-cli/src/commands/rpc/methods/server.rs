//! Methods that report the server's version, and open or close its store.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::super::{MAX_REQUEST_BYTES, PROTOCOL_VERSION};
use super::{Connection, Method, NAMES, Outcome};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Version {}

impl Method for Version {
    fn run(self, _: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({
            "protocol": PROTOCOL_VERSION,
            "version": env!("CARGO_PKG_VERSION"),
            "max_request_bytes": MAX_REQUEST_BYTES,
            "methods": NAMES,
        }))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Open {
    #[serde(default)]
    create: bool,
}

impl Method for Open {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        if self.create {
            connection.create_if_missing()?;
        }
        Ok(json!({"path": connection.reader()?.path().to_string_lossy()}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Release {}

impl Method for Release {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        connection.release();
        Ok(json!({}))
    }
}
