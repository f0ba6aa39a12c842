//! The concurrent mode: one thread reads the requests, and others answer them.

use std::sync::Arc;
use std::{panic, process, thread};

use anyhow::Result;
use secateur::Append;
use serde::Deserialize;

use super::connection::{Connection, Shared};
use super::linger::Lingering;
use super::methods::{self, Kind};
use super::protocol::{self, Call};
use super::schedule::{Job, Queue, Schedule};
use crate::address::Address;
use crate::commands::serving::lines::Line;

/// A file has one writer at a time, so one thread takes all the appends that are waiting, and syncs once.
const THREADS_ON_A_FILE: [(Queue, usize); 3] = [(Queue::Writes, 1), (Queue::Reads, 3), (Queue::Searches, 2)];
/// Together as many as a pool has connections by default.
const THREADS_ON_A_SERVER: [(Queue, usize); 3] = [(Queue::Writes, 10), (Queue::Reads, 4), (Queue::Searches, 2)];

pub(super) fn serve(shared: &Arc<Shared>, lines: impl Iterator<Item = Result<Line>>) -> Result<()> {
    // A thread that died alone would leave its callers waiting for ever.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    let is_file = matches!(shared.source.address, Address::File(_));
    let threads = if is_file { THREADS_ON_A_FILE } else { THREADS_ON_A_SERVER };
    let connect = || Lingering::new(Connection::new(shared.clone()));
    let workers =
        Vec::from_iter(threads.iter().flat_map(|&(queue, count)| vec![queue; count]).map(|it| (it, connect())));
    let own = connect();
    let schedule = Schedule::new();
    let take_in = |line: Line| match Call::on(&line) {
        None => Ok(()),
        Some(Err(refusal)) => protocol::send([refusal]),
        Some(Ok(call)) => match methods::kind_of(&call.method) {
            Kind::Immediate => {
                if call.method == "release" {
                    workers.iter().rev().for_each(|(_, worker)| worker.with(Connection::release));
                }
                protocol::send(call.reply(own.with(|store| methods::call(store, &call.method, &call.params))))
            }
            kind => {
                schedule.add(job_for(call, kind, is_file));
                Ok(())
            }
        },
    };
    thread::scope(|scope| {
        for (queue, connection) in &workers {
            scope.spawn(|| work(&schedule, *queue, connection));
        }
        let outcome = lines.into_iter().try_for_each(|line| Ok(take_in(line?)?));
        schedule.close();
        outcome
    })
}

struct Request {
    call: Call<'static>,
    /// Set if it can share a commit. It is parsed on the reading thread, since the one writer has enough to do.
    append: Option<Append>,
}

/// The params that name a request's session. If they are malformed, the method says so.
#[derive(Deserialize)]
struct Naming {
    session_id: Option<String>,
    /// The session that is to be created.
    id: Option<String>,
}

fn job_for(mut call: Call<'_>, kind: Kind, is_file: bool) -> Job<Request> {
    let bytes = call.params.len();
    // Group appends only on a file. PostgreSQL groups commits itself, and there no transaction may span owners.
    let append = (kind == Kind::Append && is_file).then(|| methods::groupable_append(&call.params)).flatten();
    let session = match &append {
        Some(append) => {
            call.params = "".into();
            Some(append.session_id.clone())
        }
        None => serde_json::from_str(&call.params).ok().and_then(|names: Naming| names.session_id.or(names.id)),
    };
    Job {
        queue: match kind {
            Kind::Append | Kind::Write => Queue::Writes,
            Kind::Immediate | Kind::Read => Queue::Reads,
            Kind::Search => Queue::Searches,
        },
        session,
        holds_session: kind != Kind::Search,
        joins_group: append.is_some(),
        bytes,
        request: Request { call: call.into_owned(), append },
    }
}

fn work(schedule: &Schedule<Request>, queue: Queue, connection: &Lingering) {
    while let Some(mut jobs) = schedule.take(queue) {
        let appends = Vec::from_iter(jobs.iter_mut().filter_map(|job| job.request.append.take()));
        let first = &jobs[0].request.call;
        let outcomes = connection.with(|store| match appends.is_empty() {
            true => vec![methods::call(store, &first.method, &first.params)],
            false => methods::append_together(store, &appends),
        });
        // If the client has gone, its requests are still carried out, and the input ends.
        _ = protocol::send(jobs.iter().zip(outcomes).filter_map(|(job, outcome)| job.request.call.reply(outcome)));
        schedule.finish(jobs);
    }
}
