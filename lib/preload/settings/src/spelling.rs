// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the variable that a misspelt name was meant to be.

use crate::Variable;

const PREFIX: &str = "RDMAFD_";

/// Variables that the `rdmafd` command reads or sets, and that the shim does not.
const OTHERS: [&str; 5] = [
    "RDMAFD_SHIM",
    "RDMAFD_LOCAL_ADDRESS",
    "RDMAFD_LOCAL_PORT",
    "RDMAFD_PEER_ADDRESS",
    "RDMAFD_PEER_PORT",
];

/// Whether `name` starts as ours do, in any case and with one slip at most.
///
/// Every program's whole environment passes through here, so most names must cost little.
fn has_our_prefix(name: &[u8]) -> bool {
    let first_word = name.split(|&byte| byte == b'_').next().unwrap_or(name);
    let close = |word: &str| {
        let word = word.to_uppercase();
        word == "RDMA" || strsim::osa_distance(&word, "RDMAFD") <= 1
    };
    matches!(name, [b'R' | b'r', ..]) && std::str::from_utf8(first_word).is_ok_and(close)
}

/// Returns a warning if `name` is none of our variables, but is close to one.
///
/// A name that is like none of them may be the program's own, and gets no warning.
pub fn misspelt(name: &[u8]) -> Option<String> {
    let name = has_our_prefix(name).then(|| std::str::from_utf8(name).ok())??;
    let known = Variable::ALL.map(Variable::name).into_iter().chain(OTHERS);
    if known.clone().any(|known| known == name) {
        return None;
    }
    let typed = name.split_once('_')?.1.to_uppercase();
    // RDMA_ starts the variables of other software too, so there the rest must be exactly ours.
    let foreign = name.to_uppercase().starts_with("RDMA_");
    let likeness = |known: &str| match &known[PREFIX.len()..] {
        rest if foreign => f64::from(rest == typed),
        rest if typed.len() > 3 && (rest.contains(&typed) || typed.contains(rest)) => {
            strsim::normalized_damerau_levenshtein(rest, &typed).max(0.6)
        }
        rest => strsim::normalized_damerau_levenshtein(rest, &typed),
    };
    let (likeness, nearest) = known
        .rev()
        .map(|known| (likeness(known), known))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness >= 0.6).then(|| {
        let name = name.escape_debug();
        format!("ignoring the unknown variable {name}; did you mean {nearest}?")
    })
}
