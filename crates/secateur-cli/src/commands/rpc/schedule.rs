//! The requests that wait in the concurrent mode, and which of them may run next.

use std::collections::{HashMap, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Beyond either of these, no further request is read until an earlier one has been answered.
const MOST_REQUESTS: usize = 1024;
const MOST_BYTES: usize = 32 << 20;
const LARGEST_GROUP: usize = 256;

/// Each queue has threads of its own, so that none holds up another.
#[derive(Clone, Copy)]
pub(super) enum Queue {
    Writes,
    Reads,
    Searches,
}

pub(super) struct Job<T> {
    pub(super) request: T,
    pub(super) queue: Queue,
    /// The job waits for all earlier ones on this session.
    pub(super) session: Option<String>,
    /// Whether later jobs on the session wait for this one.
    pub(super) holds_session: bool,
    /// Whether it may be taken together with others of its kind.
    pub(super) joins_group: bool,
    pub(super) bytes: usize,
}

pub(super) struct Schedule<T> {
    state: Mutex<State<T>>,
    has_work: [Condvar; 3],
    has_room: Condvar,
}

struct State<T> {
    ready: [VecDeque<Job<T>>; 3],
    /// For each session with a job that is ready or running, the jobs after that one.
    waiting: HashMap<String, VecDeque<Job<T>>>,
    unanswered: usize,
    bytes: usize,
    is_closed: bool,
}

impl<T> Schedule<T> {
    pub(super) fn new() -> Self {
        let state =
            State { ready: Default::default(), waiting: HashMap::new(), unanswered: 0, bytes: 0, is_closed: false };
        Self { state: Mutex::new(state), has_work: Default::default(), has_room: Condvar::new() }
    }

    /// Returns when there is room for another.
    pub(super) fn add(&self, job: Job<T>) {
        let mut state = self.state();
        state.unanswered += 1;
        state.bytes += job.bytes;
        match job.session.as_ref().and_then(|session| state.waiting.get_mut(session)) {
            Some(later) => later.push_back(job),
            None => {
                state.waiting.extend(job.session.clone().map(|session| (session, VecDeque::new())));
                let unheld = self.make_ready(&mut state, job);
                self.free(&mut state, unheld);
            }
        }
        drop(self.has_room.wait_while(state, |state| state.unanswered >= MOST_REQUESTS || state.bytes >= MOST_BYTES));
    }

    /// Waits until every job has ended, and then lets the threads go.
    pub(super) fn close(&self) {
        let drained = self.has_room.wait_while(self.state(), |state| state.unanswered > 0);
        drained.unwrap_or_else(PoisonError::into_inner).is_closed = true;
        self.has_work.iter().for_each(Condvar::notify_all);
    }

    /// Waits for a job, or for a group of them. `None` once the schedule is closed.
    pub(super) fn take(&self, queue: Queue) -> Option<Vec<Job<T>>> {
        let at = queue as usize;
        let waited = self.has_work[at].wait_while(self.state(), |state| state.ready[at].is_empty() && !state.is_closed);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let mut jobs = vec![state.ready[at].pop_front()?];
        if jobs[0].joins_group {
            state.fill_group(at, &mut jobs);
        }
        Some(jobs)
    }

    pub(super) fn finish(&self, jobs: Vec<Job<T>>) {
        let mut state = self.state();
        for job in jobs {
            state.unanswered -= 1;
            state.bytes -= job.bytes;
            self.free(&mut state, job.session);
        }
        self.has_room.notify_one();
    }

    fn free(&self, state: &mut State<T>, mut freed: Option<String>) {
        while let Some(session) = freed.take() {
            match state.waiting.get_mut(&session).and_then(VecDeque::pop_front) {
                Some(next) => freed = self.make_ready(state, next),
                None => drop(state.waiting.remove(&session)),
            }
        }
    }

    /// Returns the job's session if the job does not hold it.
    fn make_ready(&self, state: &mut State<T>, mut job: Job<T>) -> Option<String> {
        let unheld = if job.holds_session { None } else { job.session.take() };
        self.has_work[job.queue as usize].notify_one();
        state.ready[job.queue as usize].push_back(job);
        unheld
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> State<T> {
    /// Adds the ready jobs that can join, and then those that follow them directly on their sessions.
    fn fill_group(&mut self, queue: usize, group: &mut Vec<Job<T>>) {
        for job in std::mem::take(&mut self.ready[queue]) {
            if job.joins_group && group.len() < LARGEST_GROUP {
                group.push(job)
            } else {
                self.ready[queue].push_back(job)
            }
        }
        for at in 0..group.len() {
            let Some(later) = group[at].session.as_ref().and_then(|session| self.waiting.get_mut(session)) else {
                continue;
            };
            while group.len() < LARGEST_GROUP
                && let Some(next) = later.pop_front_if(|next| next.joins_group)
            {
                // A session is released once, by its first job in the group.
                group.push(Job { session: None, ..next });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(name: &'static str, session: &str) -> Job<&'static str> {
        let is_search = name.starts_with("search");
        let queue = if is_search { Queue::Searches } else { Queue::Writes };
        let joins_group = name.starts_with("append");
        Job { request: name, queue, session: Some(session.into()), holds_session: !is_search, joins_group, bytes: 1 }
    }

    #[test]
    fn appends_run_together_in_their_order_and_a_search_holds_up_none() {
        let schedule = Schedule::new();
        let jobs = [("append 1", "a"), ("fit", "b"), ("append 2", "b"), ("append 3", "c"), ("append 4", "a")];
        jobs.into_iter().chain([("search", "a"), ("append 5", "a")]).for_each(|(name, on)| schedule.add(job(name, on)));
        let names = |jobs: &[Job<&'static str>]| Vec::from_iter(jobs.iter().map(|job| job.request));
        for expected in [&["append 1", "append 3", "append 4"][..], &["fit"]] {
            let jobs = schedule.take(Queue::Writes).unwrap();
            assert_eq!(names(&jobs), expected);
            schedule.finish(jobs);
        }
        assert_eq!(names(&schedule.take(Queue::Writes).unwrap()), ["append 5", "append 2"]);
        assert_eq!(names(&schedule.take(Queue::Searches).unwrap()), ["search"]);
    }
}
