// SPDX-License-Identifier: MIT OR Apache-2.0

//! Derives the man pages and the shell completions from the command line's definition.
//!
//! They are committed, so that building the command needs no generator. This test fails when they
//! are stale, and rewrites them when `GENERATE` is set, as `make generate` does.

use std::path::Path;
use std::{env, fs};

use clap::{Command, CommandFactory};
use clap_complete::{Generator, Shell};
use clap_mangen::Man;

use crate::Cli;

/// When the pages last changed in substance.
const DATE: &str = "2026-12-25";
/// What the definition cannot say, for the end of rdmafd(1).
const LAST_SECTIONS: &str = include_str!("../man/last-sections.roff");
const SEE_ALSO: &str = ".SH SEE ALSO\n.BR rdmafd (1),\nfor exit statuses and examples.\n";

fn man_page(command: &Command) -> (String, Vec<u8>) {
    let man = Man::new(command.clone())
        .source("rdmafd")
        .manual("User Commands")
        .date(DATE);
    let mut page = Vec::new();
    man.render(&mut page).unwrap();
    // mandoc warns of a line break next to a blank line.
    let page = String::from_utf8(page).unwrap();
    let mut page = page.replace(".br\n\n.br\n", ".sp\n").into_bytes();
    page.extend(
        if command.has_subcommands() {
            LAST_SECTIONS
        } else {
            SEE_ALSO
        }
        .bytes(),
    );
    (format!("man/{}", man.get_filename()), page)
}

fn completions(shell: Shell) -> (String, Vec<u8>) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rdmafd", &mut script);
    (format!("completions/{}", shell.file_name("rdmafd")), script)
}

#[test]
fn generated_files_are_current() {
    Cli::command().debug_assert();
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let pages = command.get_subcommands().chain([&command]).map(man_page);
    for (name, content) in pages.chain([Shell::Bash, Shell::Fish, Shell::Zsh].map(completions)) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&name);
        if env::var_os("GENERATE").is_some() {
            fs::write(path, content).unwrap();
        } else {
            assert!(
                fs::read(path).ok() == Some(content),
                "{name} is stale; run `make generate`"
            );
        }
    }
}
