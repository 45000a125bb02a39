// SPDX-License-Identifier: MIT OR Apache-2.0

//! A report as text: a line for each endpoint, and with `--info` more under it.

use std::fmt::Display;

use rdmafd::status::{Cause, State, Waiting};

use super::owners::Process;
use super::report::{Direction, Endpoint, Report};
use super::Args;
use crate::text;

const HEADINGS: &str = "ID STATE RECV-Q SEND-Q LOCAL PEER DEVICE QP RECV-PATH SEND-PATH HELD-BY";
const WATCH_HEADINGS: &str =
    "ID STATE LOCAL PEER RECV/s SEND/s RECV-PATH SEND-PATH MIGRATIONS HELD-BY";

pub fn lines(report: &Report, args: &Args) -> Vec<String> {
    let failures = report.failures.iter().filter(|_| args.info);
    let endpoints: Vec<_> = report.endpoints.iter().chain(failures).collect();
    let (headings, row): (_, fn(_) -> _) = match args.watch {
        None => (HEADINGS, row),
        Some(_) => (WATCH_HEADINGS, watch_row),
    };

    let mut rows = vec![headings.split(' ').map(String::from).collect()];
    rows.extend(endpoints.iter().copied().map(row));
    let mut rows = text::columns(&rows).into_iter();
    let mut lines = Vec::from_iter(rows.next().filter(|_| !args.no_header));
    for (endpoint, row) in endpoints.into_iter().zip(rows) {
        lines.push(row);
        if args.info {
            lines.extend(details(endpoint).iter().map(|line| format!("    {line}")));
        }
    }
    lines
}

fn row(endpoint: &Endpoint) -> Vec<String> {
    let (receive_queue, send_queue) = if endpoint.is_listener() {
        (endpoint.queued.into(), endpoint.backlog.into())
    } else {
        (endpoint.receive.queued, endpoint.send.queued)
    };
    let device = endpoint.device.as_ref().zip(endpoint.device_port);
    vec![
        endpoint.id.to_string(),
        endpoint.state.into(),
        receive_queue.to_string(),
        send_queue.to_string(),
        or_dash(endpoint.local.as_ref()),
        or_dash(endpoint.peer.as_ref()),
        or_dash(device.map(|(name, port)| format!("{name}/{port}"))),
        or_dash(endpoint.qp_number),
        path(endpoint, &endpoint.receive),
        path(endpoint, &endpoint.send),
        holders(endpoint),
    ]
}

fn watch_row(endpoint: &Endpoint) -> Vec<String> {
    let Endpoint { send, receive, .. } = endpoint;
    let rate = |direction: &Direction| {
        let recent = direction.recent.as_ref().filter(|_| has_stream(endpoint));
        let rate = recent.map(|recent| text::bytes((recent.bytes as f64 / recent.seconds) as u64));
        or_dash(rate.map(|rate| rate.replace(' ', "")))
    };
    let total = send.migrations + receive.migrations;
    let recent = send.recent.iter().chain(&receive.recent);
    let migrations = match recent.map(|recent| recent.migrations).sum() {
        0u64 => total.to_string(),
        new => format!("{total}(+{new})"),
    };
    vec![
        endpoint.id.to_string(),
        endpoint.state.into(),
        or_dash(endpoint.local.as_ref()),
        or_dash(endpoint.peer.as_ref()),
        rate(receive),
        rate(send),
        path(endpoint, receive),
        path(endpoint, send),
        migrations,
        holders(endpoint),
    ]
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

fn has_stream(endpoint: &Endpoint) -> bool {
    let states = [
        State::Connecting,
        State::Connected,
        State::Closed,
        State::Failed,
    ];
    states.map(State::name).contains(&endpoint.state)
}

/// The path, and why the direction last left the fast one.
fn path(endpoint: &Endpoint, direction: &Direction) -> String {
    if !has_stream(endpoint) {
        "-".into()
    } else if [Cause::None, Cause::Resize]
        .map(Cause::name)
        .contains(&direction.cause)
    {
        direction.path.into()
    } else {
        format!("{}({})", direction.path, direction.cause)
    }
}

fn holders(endpoint: &Endpoint) -> String {
    let mut holders: Vec<_> = endpoint.processes.iter().map(process).collect();
    let others = endpoint.held_by.iter().filter(|&&what| what != "file");
    holders.extend(others.map(|&what| what.into()));
    if holders.is_empty() {
        // A file that no visible process has is another user's, or in flight on a Unix socket.
        return or_dash(endpoint.held_by.first().map(|_| "unseen"));
    }
    holders.join(" ")
}

fn process(process: &Process) -> String {
    let mut parts = vec![
        format!("\"{}\"", process.name),
        format!("pid={}", process.pid),
    ];
    parts.extend(process.tid.map(|tid| format!("tid={tid}")));
    parts.extend(process.fds.iter().map(|fd| format!("fd={fd}")));
    format!("({})", parts.join(","))
}

fn details(endpoint: &Endpoint) -> Vec<String> {
    let Endpoint {
        uid,
        memory,
        registered,
        ..
    } = endpoint;
    let transports = or_dash(Some(endpoint.transports.join(",")).filter(|list| !list.is_empty()));
    let mut lines = vec![format!(
        "uid={uid} transports={transports} memory={memory} registered={registered}"
    )];
    if has_stream(endpoint) {
        lines.extend(direction("send", &endpoint.send));
        lines.extend(direction("receive", &endpoint.receive));
    }
    if let Some(failure) = &endpoint.failure {
        let error = or_dash(endpoint.error.as_ref());
        lines.push(format!("failure: error={error} kind={}", failure.kind));
        lines.push(format!("    {}", failure.message));
    } else if let Some(error) = &endpoint.error {
        lines.push(format!("failure: error={error}"));
    }
    lines
}

fn direction(name: &str, direction: &Direction) -> Vec<String> {
    let Direction {
        waiting,
        idle_seconds,
        cursor,
        wire,
        acknowledged,
        credit,
        ring_size,
        in_flight,
        shut,
        fast_bytes,
        kernel_bytes,
        migrations,
        ..
    } = direction;
    let lease = or_dash(direction.holder_pid);
    let mut lines = vec![
        format!(
            "{name}: waiting={waiting} idle={idle_seconds:.1}s credit={credit} \
             in-flight={in_flight} lease={lease} shut={shut}"
        ),
        format!(
            "    cursor={cursor} wire={wire} acknowledged={acknowledged} ring={ring_size} \
             fast={fast_bytes} kernel={kernel_bytes} migrations={migrations}"
        ),
    ];
    let explanations = [
        (
            Waiting::Reader,
            "bytes have arrived that no process here has read",
        ),
        (
            Waiting::Credit,
            "the peer's ring is full: its reader is slow or stopped",
        ),
        (
            Waiting::Network,
            "requests are unanswered: if idle keeps growing, the link is dead",
        ),
        (
            Waiting::Handshake,
            "the peer has not completed the handshake",
        ),
    ];
    let explanation = explanations
        .iter()
        .find(|(what, _)| what.name() == *waiting);
    lines.extend(explanation.map(|(_, text)| format!("    {text}")));
    lines
}
