// SPDX-License-Identifier: MIT OR Apache-2.0

//! The progress bar.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const WITH_TOTAL: &str =
    "{wide_bar} {binary_bytes}/{binary_total_bytes} {binary_bytes_per_sec} {eta}";
const OPEN_ENDED: &str = "{spinner} {binary_bytes} {binary_bytes_per_sec} {elapsed}";

/// Counts the bytes of both directions, on standard error.
///
/// The bar is for a transfer that someone is watching: it is hidden unless standard error is a
/// terminal, and when the terminal is in use for a conversation.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start(mut input: Option<&File>, quiet: bool) -> Self {
        let remaining = input.as_mut().and_then(|file| {
            let metadata = file.metadata().ok().filter(|metadata| metadata.is_file())?;
            metadata.len().checked_sub(file.stream_position().ok()?)
        });
        let conversation = io::stdout().is_terminal() && input.is_none_or(File::is_terminal);
        if quiet || conversation || !io::stderr().is_terminal() {
            return Self(ProgressBar::hidden());
        }

        let (bar, template) = match remaining {
            Some(length @ 1..) => (ProgressBar::new(length), WITH_TOTAL),
            _ => (ProgressBar::no_length(), OPEN_ENDED),
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(bar)
    }

    pub fn sent(&self, bytes: usize) {
        self.0.inc(bytes as u64);
    }

    pub fn received(&self, bytes: usize) {
        if io::stdout().is_terminal() {
            // The bar would draw over the reply.
            self.stop();
        } else if self.0.length().is_none() {
            self.0.inc(bytes as u64);
        }
    }

    /// Leaves the last figures on the screen, and the cursor on a line of its own.
    pub fn stop(&self) {
        if !self.0.is_hidden() && !self.0.is_finished() {
            self.0.abandon();
        }
    }
}
