//! Closes the store when the server is idle, since Hermes postpones its maintenance while another process has it open.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::connection::Connection;

/// How long the store stays open after a call, so that a burst of calls shares one connection.
const LINGER: Duration = Duration::from_millis(100);

/// A connection that a background thread closes when it is idle. Calls run on the caller's thread, since passing them
/// to another would slow every append.
pub(super) struct Lingering {
    state: Arc<Mutex<State>>,
    burst_began: Sender<()>,
}

struct State {
    connection: Connection,
    /// When to close the connection. `None` once it has been closed.
    close_at: Option<Instant>,
}

impl Lingering {
    pub(super) fn new(connection: Connection) -> Self {
        let state = Arc::new(Mutex::new(State { connection, close_at: None }));
        let ((burst_began, bursts), shared) = (mpsc::channel(), state.clone());
        thread::spawn(move || {
            for () in bursts {
                while let Some(rest) = close_if_due(&shared) {
                    thread::sleep(rest);
                }
            }
        });
        Self { state, burst_began }
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Connection) -> T) -> T {
        let mut state = lock(&self.state);
        let outcome = work(&mut state.connection);
        if state.close_at.replace(Instant::now() + LINGER).is_none() {
            // This cannot fail: the receiver lives as long as this sender.
            let _ = self.burst_began.send(());
        }
        outcome
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        lock(&self.state).connection.release();
    }
}

/// Closes the connection if its deadline has passed. Otherwise returns the time left.
fn close_if_due(state: &Mutex<State>) -> Option<Duration> {
    let mut state = lock(state);
    let rest = state.close_at?.checked_duration_since(Instant::now());
    if rest.is_none() {
        state.connection.release();
        state.close_at = None;
    }
    rest
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
