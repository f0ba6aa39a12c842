//! Methods that bring a transcript within a budget.

use secateur::{Policy, Prose, Session, Store};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::prune::check_prices;
use super::{Connection, Method, Outcome};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Fit {
    session_id: String,
    budget: u64,
    #[serde(default)]
    policy: Policy,
    system_prompt: Option<String>,
    prose: Option<Prose>,
    lease_holder: Option<String>,
}

impl Fit {
    fn with_session<T>(
        self,
        connection: &mut Connection,
        work: impl FnOnce(&mut Session, &mut Store, &secateur::Fit) -> secateur::Result<T>,
    ) -> Outcome<T> {
        check_prices(&self.policy)?;
        let mut fit = secateur::Fit::new(self.budget).with_policy(self.policy);
        fit.system_prompt = self.system_prompt;
        fit.prose = self.prose;
        let holder = self.lease_holder.as_deref();
        Ok(connection.with_session(&self.session_id, holder, |session, store| work(session, store, &fit))?)
    }
}

impl Method for Fit {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        self.with_session(connection, Session::fit)
    }
}

#[derive(Deserialize)]
pub(super) struct SummaryRequest(Fit);

impl Method for SummaryRequest {
    fn run(self, connection: &mut Connection) -> Outcome<impl Serialize> {
        let request = self.0.with_session(connection, |session, store, fit| session.summary_request(store, fit))?;
        Ok(json!({"request": request}))
    }
}
