// SPDX-License-Identifier: MIT OR Apache-2.0

//! Two simulated hosts, and schedules that delay anything for any time.

use proptest::prelude::*;
use rdmafd_protocol::session::Role;

use crate::host::{ring_size, Host, Shape};

/// Something that happens on one host.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Write(u64),
    Read(u64),
    Kick,
    Execute(usize),
    Poll { receives: usize, sends: usize },
    Offer(u32),
    Ping,
    Flush,
}

impl Step {
    pub fn any() -> impl Strategy<Value = Self> {
        let length = || prop_oneof![4 => 1..200u64, 3 => 200..20_000u64, 1 => 20_000..900_000u64];
        let count = || prop_oneof![3 => 0..3usize, 1 => Just(usize::MAX)];
        prop_oneof![
            6 => length().prop_map(Self::Write),
            4 => length().prop_map(Self::Read),
            6 => Just(Self::Kick),
            8 => count().prop_map(Self::Execute),
            8 => (count(), count()).prop_map(|(receives, sends)| Self::Poll { receives, sends }),
            1 => ring_size().prop_map(Self::Offer),
            1 => Just(Self::Ping),
            1 => Just(Self::Flush),
        ]
    }
}

/// Steps, each with the index of its host.
pub type Schedule = Vec<(usize, Step)>;

pub fn schedule() -> impl Strategy<Value = Schedule> {
    // Bursts of one step are what use up permits and fill queues.
    let burst = prop_oneof![5 => Just(1), 1 => 2..16usize];
    prop::collection::vec(((0..2usize, Step::any()), burst), 0..200).prop_map(|bursts| {
        bursts
            .into_iter()
            .flat_map(|(step, count)| std::iter::repeat_n(step, count))
            .collect()
    })
}

/// The initiator and the responder.
#[derive(Debug)]
pub struct Pair(pub [Host; 2]);

impl Pair {
    pub fn new([first, second]: [Shape; 2]) -> Self {
        Self([
            Host::new(Role::Initiator, first, second.hello),
            Host::new(Role::Responder, second, first.hello),
        ])
    }

    /// A pair that has exchanged rings.
    pub fn connected(shape: Shape) -> Self {
        let mut pair = Self::new([shape; 2]);
        pair.settle([true; 2]);
        pair
    }

    /// The host with this index, and the other.
    pub fn split(&mut self, index: usize) -> (&mut Host, &mut Host) {
        let [first, second] = &mut self.0;
        if index == 0 {
            (first, second)
        } else {
            (second, first)
        }
    }

    /// Says whether anything came of the step.
    pub fn step(&mut self, index: usize, step: Step) -> bool {
        let (host, other) = self.split(index);
        match step {
            Step::Write(length) => {
                host.backlog += length;
                host.write()
            }
            Step::Read(most) => host.read(most),
            Step::Kick => host.kick_due.then(|| host.run()).is_some(),
            Step::Execute(_) if host.is_gone() || other.is_gone() => false,
            Step::Execute(most) => {
                let read = other.read_so_far();
                (0..most)
                    .take_while(|_| host.device.execute(&mut other.device, read))
                    .count()
                    > 0
            }
            Step::Poll { receives, sends } => host.poll(receives, sends),
            Step::Offer(size) => host.offer(size),
            Step::Ping | Step::Flush => {
                match step {
                    Step::Ping => host.session.ping(),
                    _ => host.session.flush(),
                }
                host.run();
                true
            }
        }
    }

    pub fn play(&mut self, schedule: &[(usize, Step)]) {
        for &(index, step) in schedule {
            self.step(index, step);
        }
    }

    /// Lets everything happen that can, with the applications `reading` or not.
    ///
    /// Panics if messages keep coming while no byte moves.
    pub fn settle(&mut self, reading: [bool; 2]) {
        let progress = |pair: &Self| {
            pair.0
                .each_ref()
                .map(|host| (host.device.posted_end, host.read_so_far()))
        };
        let mut idle_rounds = 0;
        loop {
            let (before, mut any) = (progress(self), false);
            for (index, reading) in reading.into_iter().enumerate() {
                for step in [
                    Step::Write(0),
                    Step::Read(if reading { u64::MAX } else { 0 }),
                    Step::Kick,
                    Step::Execute(usize::MAX),
                    Step::Poll {
                        receives: usize::MAX,
                        sends: usize::MAX,
                    },
                ] {
                    any |= self.step(index, step);
                }
            }
            if !any {
                return;
            }
            idle_rounds = if progress(self) == before {
                idle_rounds + 1
            } else {
                0
            };
            assert!(idle_rounds < 16, "messages do not die down");
        }
    }

    /// Asserts that each application has written all it wanted to, and read all that the other did.
    pub fn assert_whole(&self) {
        for (host, other) in [(&self.0[0], &self.0[1]), (&self.0[1], &self.0[0])] {
            assert_eq!(host.backlog, 0, "a writer is stuck");
            assert_eq!(other.read_so_far(), host.written(), "bytes are stranded");
        }
    }
}
