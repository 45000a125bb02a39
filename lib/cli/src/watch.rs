// SPDX-License-Identifier: MIT OR Apache-2.0

//! Repeats a command's output at an interval.

use std::thread;
use std::time::{Duration, Instant};

use console::Term;

use crate::duration;
use crate::error::Result;
use crate::text::{self, join};

#[derive(clap::Args)]
pub struct Watch {
    /// Look again at this interval
    #[arg(short, long, value_name = "TIME", num_args = 0..=1, default_missing_value = "1s")]
    #[arg(value_parser = duration::parse)]
    watch: Option<Duration>,

    /// Stop watching after this many times
    #[arg(short, long, requires = "watch", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Watch {
    pub fn interval(&self) -> Option<Duration> {
        self.watch
    }

    /// Calls `look` at once, and then as often as the options ask.
    pub fn repeat(&self, look: impl FnMut() -> Result<()>) -> Result<()> {
        match self.watch {
            Some(interval) => every(interval, self.count, look),
            None => every(Duration::ZERO, Some(1), look),
        }
    }

    /// Prints lines. While watching, it redraws a terminal, and otherwise appends.
    pub fn print(&self, lines: Vec<String>) -> Result<()> {
        const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
        text::print(&match (self.watch, Term::stdout().size_checked()) {
            (None, _) => join(&lines),
            (Some(_), None) => join(&lines) + "\n",
            (Some(_), Some((rows, columns))) => {
                HOME_AND_CLEAR.to_owned() + &join(&fit(lines, rows.into(), columns.into()))
            }
        })
    }
}

/// Calls `look` at once, and then at each interval: `count` times in all, or for ever.
pub fn every(
    interval: Duration,
    count: Option<u64>,
    mut look: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut next = Instant::now();
    for _ in 0..count.unwrap_or(u64::MAX) {
        thread::sleep(next.saturating_duration_since(Instant::now()));
        next = Instant::now() + interval;
        look()?;
    }
    Ok(())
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
