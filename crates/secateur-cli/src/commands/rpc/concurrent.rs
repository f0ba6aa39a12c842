//! The concurrent mode: one thread reads the requests, and others answer them.

use std::sync::Arc;
use std::{panic, process, thread};

use anyhow::Result;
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
            kind => Ok(schedule.add(job_for(call.into_owned(), kind, is_file))),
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

/// The params that decide when a request may run. If they are malformed, the method says so.
#[derive(Default, Deserialize)]
struct Routing {
    session_id: Option<String>,
    /// The session that is to be created.
    id: Option<String>,
    first_sent_at: Option<f64>,
}

fn job_for(call: Call<'static>, kind: Kind, is_file: bool) -> Job<Call<'static>> {
    let routing: Routing = serde_json::from_str(&call.params).unwrap_or_default();
    Job {
        queue: match kind {
            Kind::Append | Kind::Write => Queue::Writes,
            Kind::Immediate | Kind::Read => Queue::Reads,
            Kind::Search => Queue::Searches,
        },
        session: routing.session_id.or(routing.id),
        holds_session: kind != Kind::Search,
        // A server shares its syncs by itself, and there no transaction should span owners.
        joins_group: kind == Kind::Append && is_file && routing.first_sent_at.is_none(),
        bytes: call.params.len(),
        request: call,
    }
}

fn work(schedule: &Schedule<Call<'static>>, queue: Queue, connection: &Lingering) {
    while let Some(jobs) = schedule.take(queue) {
        let outcomes = connection.with(|store| match &jobs[..] {
            [Job { request, .. }] => vec![methods::call(store, &request.method, &request.params)],
            appends => methods::append_together(store, appends.iter().map(|job| &*job.request.params)),
        });
        // If the client has gone, its requests are still carried out, and the input ends.
        _ = protocol::send(jobs.iter().zip(outcomes).filter_map(|(job, outcome)| job.request.reply(outcome)));
        schedule.finish(jobs);
    }
}
