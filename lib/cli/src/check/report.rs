// SPDX-License-Identifier: MIT OR Apache-2.0

//! The report, which goes to standard output and to a file.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::end::{Role, Settings};
use crate::error::{Error, Exit, Result};
use crate::text::{self, harmless};

/// What one end of a check has to report, or why it failed.
pub type Outcome = Result<String, String>;

pub struct Report {
    file: File,
    path: PathBuf,
    passed: usize,
    failed: usize,
}

impl Report {
    /// Without a `path`, it takes the first name that is free, and so replaces no earlier report.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let mut number = 1;
        let (path, file) = loop {
            if let Some(path) = path {
                break (path.into(), File::create(path));
            }
            let path = PathBuf::from(format!("rdmafd-check-{number}.txt"));
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                file => break (path, file),
            }
        };
        Ok(Self {
            file: file.map_err(|error| unwritable(&path, error))?,
            path,
            passed: 0,
            failed: 0,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn section(&mut self, title: &str, facts: &[(String, String)]) -> Result<()> {
        let rows = facts.iter().map(|(label, text)| {
            let label = harmless(label.as_bytes());
            row(&format!("  {label:9}"), text)
        });
        self.write(&format!("{title}\n{}\n", rows.collect::<String>()))
    }

    /// Begins the results.
    pub fn start(&mut self, local: IpAddr, peer: IpAddr, settings: &Settings) -> Result<()> {
        let Settings { time, timeout, .. } = settings;
        self.write(&format!(
            "Results, with {time:?} for each transfer and a timeout of {timeout:?}\n  \
             \"out\" is from this host, {local}, to {peer}, and \"in\" is the other way.\n"
        ))
    }

    /// Adds the result of a check in which this host had `role`, and returns whether it passed.
    pub fn result(
        &mut self,
        name: &str,
        role: Role,
        ours: Outcome,
        theirs: Outcome,
    ) -> Result<bool> {
        let passed = ours.is_ok() && theirs.is_ok();
        let mut ends = [("this host", ours), ("the other host", theirs)];
        let direction = match role {
            Role::Client => "out",
            Role::Server => {
                ends.reverse();
                "in"
            }
        };
        let parts = ends
            .into_iter()
            .filter_map(|(host, outcome)| match outcome {
                Ok(text) => (passed && !text.is_empty()).then_some(text),
                Err(error) => Some(format!("on {host}: {error}")),
            });
        let (verdict, separator, count) = match passed {
            true => ("ok", ", ", &mut self.passed),
            false => ("FAILED", "\n", &mut self.failed),
        };
        *count += 1;
        let text = parts.collect::<Vec<_>>().join(separator);
        self.write(&row(&format!("  {verdict:8}{name:15}{direction:5}"), &text))?;
        Ok(passed)
    }

    /// Adds the totals, out of `planned` results.
    pub fn finish(&mut self, planned: usize) -> Result<()> {
        let (passed, failed) = (self.passed, self.failed);
        let rest = match planned - passed - failed {
            0 => String::new(),
            rest => format!(", {rest} not run"),
        };
        self.write(&format!("\n{passed} passed, {failed} failed{rest}\n"))
    }

    /// Ends the file with why the checks did not finish. The user is told on standard error.
    pub fn abandon(&mut self, error: &Error) {
        let _ = writeln!(self.file, "\nNot finished: {error}");
    }

    fn write(&mut self, text: &str) -> Result<()> {
        let written = self.file.write_all(text.as_bytes());
        written.map_err(|error| unwritable(&self.path, error))?;
        // The next check may crash the kernel. A pipe or a terminal cannot be synced, and need not be.
        let _ = self.file.sync_data();
        text::print(text)
    }
}

/// Puts `text`, which may be the peer's, after `label`, with its later lines under the first.
fn row(label: &str, text: &str) -> String {
    let lines: Vec<_> = text.lines().map(|line| harmless(line.as_bytes())).collect();
    let indent = format!("\n{:1$}", "", label.len());
    format!("{label}{}\n", lines.join(&indent))
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    let path = path.display();
    let message = format!("cannot write the report to {path}: {error}; name a file with --output");
    Error::new(Exit::Failure, message)
}
