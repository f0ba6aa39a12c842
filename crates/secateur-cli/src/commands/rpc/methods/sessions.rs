//! Methods about sessions as a whole.

use secateur::catalog::Listing;
use secateur::deletion::DeleteReport;
use secateur::{ConfigPatch, MessageId, NewSession};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Connection, Method, Outcome};

impl Method for NewSession {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({"session_id": connection.writer(None)?.create_session(&self)?}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Info {
    session_id: String,
}

impl Method for Info {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Ok(connection.reader()?.session_info(&self.session_id)?)
    }
}

#[derive(Deserialize)]
pub(super) struct SystemPrompt(Info);

impl Method for SystemPrompt {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({"system_prompt": connection.reader()?.system_prompt(&self.0.session_id)?}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct End {
    session_id: String,
    reason: String,
}

impl Method for End {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        connection.writer(None)?.end_session(&self.session_id, &self.reason)?;
        Ok(json!({}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SetModel {
    session_id: String,
    model: String,
}

impl Method for SetModel {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        connection.writer(None)?.set_model(&self.session_id, &self.model)?;
        Ok(json!({}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PatchModelConfig {
    session_id: String,
    model_config_patch: ConfigPatch,
}

impl Method for PatchModelConfig {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        connection.writer(None)?.patch_model_config(&self.session_id, &self.model_config_patch)?;
        Ok(json!({}))
    }
}

impl Method for Listing {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({"sessions": connection.reader()?.list_sessions(&self)?}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Delete {
    session_id: String,
    #[serde(default)]
    erase: bool,
}

impl Method for Delete {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let deleted = connection.writer(None)?.delete_session(&self.session_id, self.erase)?;
        Ok(after_deletion(connection, &deleted))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeleteOwner {
    owner: String,
    #[serde(default)]
    erase: bool,
}

impl Method for DeleteOwner {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let deleted = connection.writer(None)?.delete_owner(&self.owner, self.erase)?;
        Ok(after_deletion(connection, &deleted))
    }
}

fn after_deletion(connection: &Connection, deleted: &DeleteReport) -> serde_json::Value {
    let ids: Vec<_> = deleted.sessions.iter().map(|session| &session.id).collect();
    ids.iter().for_each(|id| connection.forget(id));
    json!({"session_ids": ids, "rows": deleted.rows, "traces": deleted.traces})
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    session_id: String,
    at: Option<MessageId>,
    id: Option<String>,
    title: Option<String>,
}

impl Method for Fork {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let mut fork = secateur::Fork::default();
        fork.at = self.at;
        fork.id = self.id;
        fork.title = self.title;
        Ok(json!({"session_id": connection.writer(None)?.fork(&self.session_id, &fork)?}))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rename {
    session_id: String,
    title: String,
}

impl Method for Rename {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        Ok(json!({"title": connection.writer(None)?.rename(&self.session_id, &self.title)?}))
    }
}
