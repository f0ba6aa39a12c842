//! The connections that the handles on one store share. Each transaction borrows one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::connection::Connection;
use super::failure::{Cause, Failure};
use super::settings::Settings;
use crate::error::ErrorKind;

pub(crate) struct Pool {
    pub(crate) settings: Settings,
    state: Mutex<State>,
    has_room: Condvar,
    has_connected: AtomicBool,
}

#[derive(Default)]
struct State {
    idle: Vec<Connection>,
    lent: usize,
}

/// A borrowed connection. It is closed unless it is [given back](Loan::give_back).
pub(super) struct Loan {
    pub(super) connection: Connection,
    place: Place,
}

/// One of the pool's places, which is free again when this is dropped.
struct Place(Arc<Pool>);

impl Pool {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, state: Mutex::default(), has_room: Condvar::new(), has_connected: AtomicBool::new(false) }
    }

    /// Whether the settings have ever led to a server. If not, they are more likely wrong than the server is down.
    pub(super) fn has_connected(&self) -> bool {
        self.has_connected.load(Ordering::Relaxed)
    }

    pub(super) fn lend(self: &Arc<Self>, patience: Duration) -> Result<Loan, Failure> {
        let size = self.settings.pool_size;
        let waited = self.has_room.wait_timeout_while(self.state(), patience, |state| state.lent >= size);
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            let message = format!("all {size} connections stayed in use");
            return Err(Failure::new(Cause::Lasting, ErrorKind::Busy, message, "try again, or raise the pool_size"));
        }
        state.lent += 1;
        let idle = state.idle.pop();
        drop(state);
        let place = Place(self.clone());
        let connection = idle.map_or_else(|| Connection::open(&self.settings), Ok)?;
        self.has_connected.store(true, Ordering::Relaxed);
        Ok(Loan { connection, place })
    }

    /// Call this when a connection has been lost, as the others have usually gone with it.
    pub(super) fn close_idle(&self) {
        self.state().idle.clear();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Loan {
    /// The connection must be outside any transaction.
    pub(super) fn give_back(self) {
        self.place.0.state().idle.push(self.connection);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.state().lent -= 1;
        self.0.has_room.notify_one();
    }
}
