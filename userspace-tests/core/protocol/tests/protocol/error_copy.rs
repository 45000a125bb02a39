// SPDX-License-Identifier: MIT OR Apache-2.0

//! A required stream's error reaches the program once, whenever that asks the socket for it.

use std::cell::Cell;

use rdmafd_protocol::connection::error_copy::{ErrorCopy, ErrorSlot};
use rdmafd_protocol::errno::{Error, ECONNRESET};

/// A socket whose program asks for `SO_ERROR` once, after a chosen number of steps.
#[derive(Default)]
struct Socket {
    error: Cell<Option<Error>>,
    steps_to_go: Cell<i32>,
    reports: Cell<u32>,
}

impl Socket {
    fn ask(&self) {
        let had_error = self.error.take() == Some(ECONNRESET);
        self.reports.set(self.reports.get() + u32::from(had_error));
    }

    fn step(&self) {
        if self.steps_to_go.replace(self.steps_to_go.get() - 1) == 0 {
            self.ask();
        }
    }
}

impl ErrorSlot for Socket {
    fn is_full(&self) -> bool {
        self.step();
        self.error.get().is_some()
    }

    fn put(&mut self, error: Error) {
        self.step();
        self.error.set(Some(error));
    }

    fn take(&mut self) -> bool {
        self.step();
        self.error.take().is_some()
    }
}

#[test]
fn a_read_and_so_error_report_one_error_between_them_in_every_order() {
    let mut winners = [0; 2];
    for (updates, steps, forestalled) in (0..3)
        .flat_map(|updates| (0..4).map(move |steps| (updates, steps)))
        .flat_map(|(updates, steps)| [false, true].map(|taken| (updates, steps, taken)))
    {
        let (mut copy, mut socket) = (ErrorCopy::Absent, Socket::default());
        socket.steps_to_go.set(steps);
        socket.reports.set(forestalled.into());
        for _ in 0..updates {
            copy.update(&mut socket, ECONNRESET, true, forestalled);
        }
        // A read takes the stream's error. A worker may settle that before the read does.
        for _ in 0..2 {
            copy.update(&mut socket, ECONNRESET, false, forestalled);
        }
        let read_reports = copy != ErrorCopy::Taken(ECONNRESET);
        socket.ask();
        assert_eq!(socket.reports.get() + u32::from(read_reports), 1);
        winners[usize::from(read_reports)] += u32::from(!forestalled);
    }
    assert!(!winners.contains(&0));
}

#[test]
fn an_error_that_no_call_takes_waits_in_the_socket_and_is_not_put_back() {
    let (mut copy, mut socket) = (ErrorCopy::Absent, Socket::default());
    socket.steps_to_go.set(i32::MAX);
    for expected in [ErrorCopy::Given, ErrorCopy::Taken(ECONNRESET)] {
        for _ in 0..2 {
            copy.update(&mut socket, ECONNRESET, true, false);
            assert_eq!(copy, expected);
        }
        socket.ask();
        assert_eq!(socket.reports.get(), 1);
    }
}
