//! A progress bar on stderr that also turns Ctrl-C into a request to stop.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use secateur::Progress;

const COUNTED: &str = "{msg} [{bar:30}] {percent}%, {eta} left";
const UNCOUNTED: &str = "{msg} {spinner} {elapsed}";

static STOP_REQUESTED: AtomicBool = AtomicBool::new(false);
static BARS_ALIVE: AtomicUsize = AtomicUsize::new(0);

/// Drawn only on a terminal, and wiped when dropped. Elsewhere the stages are logged at INFO.
pub(crate) struct Bar(ProgressBar);

impl Bar {
    pub(crate) fn start() -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            if let Err(error) = super::signals::listen(on_signal) {
                tracing::info!("Ctrl-C will stop this without tidying up: {error}");
            }
        });
        BARS_ALIVE.fetch_add(1, Ordering::Relaxed);
        Self(ProgressBar::no_length())
    }
}

/// Requests a stop. A second signal, or one while no `Bar` exists, exits at once, which is safe during any write.
fn on_signal() {
    if STOP_REQUESTED.swap(true, Ordering::Relaxed) || BARS_ALIVE.load(Ordering::Relaxed) == 0 {
        super::error("interrupted");
        std::process::exit(1);
    }
}

pub(crate) fn is_stop_requested() -> bool {
    STOP_REQUESTED.load(Ordering::Relaxed)
}

impl Progress for Bar {
    fn stage(&self, name: &str, steps: Option<u64>) {
        tracing::info!("{name}");
        if let Ok(style) = ProgressStyle::with_template(if steps.is_some() { COUNTED } else { UNCOUNTED }) {
            self.0.set_style(style.progress_chars("=> "));
        }
        self.0.reset();
        self.0.set_length(steps.unwrap_or(0));
        self.0.set_message(super::text::line(name));
        if !self.0.is_hidden() {
            self.0.enable_steady_tick(Duration::from_millis(200));
        }
    }

    fn advance(&self, steps: u64) {
        self.0.inc(steps);
    }

    fn cancelled(&self) -> bool {
        is_stop_requested()
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        BARS_ALIVE.fetch_sub(1, Ordering::Relaxed);
        self.0.finish_and_clear();
    }
}
