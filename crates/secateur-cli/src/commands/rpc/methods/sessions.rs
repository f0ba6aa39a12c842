//! Methods about sessions as a whole.

use secateur::catalog::Listing;
use secateur::{ConfigPatch, NewSession};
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
        let store = connection.writer(None)?;
        let mut plan = store.plan_delete(&self.session_id)?;
        plan.erase = self.erase;
        let deleted = store.delete_sessions(&plan, &())?;
        let ids: Vec<_> = deleted.sessions.iter().map(|session| &session.id).collect();
        Ok(json!({"session_ids": ids, "rows": deleted.rows, "traces": deleted.traces}))
    }
}
