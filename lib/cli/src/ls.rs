// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rdmafd ls`.

mod owners;
mod report;
mod table;

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use console::Term;
use rdmafd::{Device, Status};

use self::report::{Endpoint, Report};
use crate::error::{Error, Exit, Result};
use crate::{duration, text};

#[derive(clap::Args)]
pub struct Args {
    /// Show what each direction is waiting for, and why connections recently failed
    #[arg(short, long)]
    info: bool,

    /// Print everything, with the module's totals, as one line of JSON
    #[arg(short, long)]
    json: bool,

    /// Show only listeners
    #[arg(short, long)]
    listening: bool,

    /// Show only endpoints with this port at either end
    #[arg(long)]
    port: Option<u16>,

    /// Show only endpoints that this process holds
    #[arg(long)]
    pid: Option<u32>,

    /// Leave out the heading
    #[arg(short = 'H', long)]
    no_header: bool,

    /// List again at this interval, with rates and migrations
    #[arg(short, long, value_name = "TIME", num_args = 0..=1, default_missing_value = "1s")]
    #[arg(value_parser = duration::parse)]
    watch: Option<Duration>,

    /// Stop watching after this many listings
    #[arg(short, long, requires = "watch", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

/// The endpoints of this network namespace, at one moment.
struct Sample {
    taken: Instant,
    statuses: HashMap<u64, Status>,
}

pub fn run(args: Args) -> Result<()> {
    let device = Device::open().map_err(Error::unavailable)?;
    let listings = args.watch.map_or(1, |_| args.count.unwrap_or(u64::MAX));
    let mut previous = None;
    for _ in 0..listings {
        if let (Some(interval), Some(Sample { taken, .. })) = (args.watch, &previous) {
            thread::sleep(interval.saturating_sub(taken.elapsed()));
        }
        let (report, sample) = look(&device, &args, previous.as_ref()).map_err(|errno| {
            Error::unavailable(format!(
                "cannot list endpoints: {errno}; see `rdmafd doctor`"
            ))
        })?;
        text::print(&render(&report, &args)?)?;
        previous = Some(sample);
    }
    Ok(())
}

fn look(
    device: &Device,
    args: &Args,
    previous: Option<&Sample>,
) -> Result<(Report, Sample), rdmafd::Errno> {
    let taken = Instant::now();
    let mut statuses = device.list()?;
    statuses.sort_by_key(|status| status.id);
    let mut report = Report::new(&device.info()?);
    let mut owners = if statuses.is_empty() {
        owners::Owners::new()
    } else {
        owners::find()
    };

    for status in &statuses {
        let mut endpoint = Endpoint::new(status, owners.remove(&status.id).unwrap_or_default());
        if let Some(previous) = previous {
            endpoint.compare(previous.statuses.get(&status.id), taken - previous.taken);
        }
        if args.selects(&endpoint) {
            report.add(endpoint);
        }
    }
    let statuses = statuses
        .into_iter()
        .map(|status| (status.id, status))
        .collect();
    Ok((report, Sample { taken, statuses }))
}

impl Args {
    fn selects(&self, endpoint: &Endpoint) -> bool {
        let mut ends = endpoint.local.iter().chain(&endpoint.peer);
        let mut holders = endpoint.processes.iter();
        (!self.listening || endpoint.is_listener())
            && self
                .port
                .is_none_or(|port| ends.any(|end| end.port == port))
            && self
                .pid
                .is_none_or(|pid| holders.any(|process| process.pid == pid))
    }
}

fn render(report: &Report, args: &Args) -> Result<String> {
    if args.json {
        let json = serde_json::to_string(report);
        return Ok(json.map_err(|error| Error::new(Exit::Failure, error))? + "\n");
    }
    let lines = table::lines(report, args);
    let text = |lines: &[String]| {
        lines
            .iter()
            .flat_map(|line| [line, "\n"])
            .collect::<String>()
    };
    Ok(match (args.watch, Term::stdout().size_checked()) {
        (None, _) => text(&lines),
        (Some(_), None) => text(&lines) + "\n",
        (Some(_), Some((rows, columns))) => {
            const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
            format!(
                "{HOME_AND_CLEAR}{}",
                text(&fit(lines, rows.into(), columns.into()))
            )
        }
    })
}

/// Keeps the lines that fit a screen, with their wrapping, so that the heading stays in view.
fn fit(mut lines: Vec<String>, rows: usize, columns: usize) -> Vec<String> {
    let mut used = 2;
    let fits = |line: &&String| {
        used += console::measure_text_width(line)
            .div_ceil(columns.max(1))
            .max(1);
        used <= rows
    };
    let shown = lines.iter().take_while(fits).count();
    if shown < lines.len() {
        let note = format!("({} more lines)", lines.len() - shown);
        lines.truncate(shown);
        lines.push(note);
    }
    lines
}
