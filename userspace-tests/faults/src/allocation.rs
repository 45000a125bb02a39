// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each allocation of a connection's set-up fails in turn. The call that needed it fails, or
//! manages without; no byte is wrong, nobody hangs, and everything is given back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::thread;

use rdmafd::{Device, Errno, Options, Stream};
use rdmafd_harness::{eventually, pattern, wait_limit, Cases, SECOND};

use crate::fabric::{Fabric, PLAIN};

const INJECTORS: [&str; 2] = ["failslab", "fail_page_alloc"];
/// More than the first ring holds, so that it grows.
const LENGTH: u64 = 40_000;

pub fn add(cases: &mut Cases) {
    cases.add(
        "each allocation fails in turn in the calls of a listener",
        || {
            in_caller(|fabric, nth| {
                fabric
                    .near
                    .namespace
                    .within(|| nth.during(|| Options::new().bind("0.0.0.0:0").map(drop)))
            });
        },
    );
    cases.add(
        "each allocation fails in turn in the calls of a connection",
        || {
            in_caller(|fabric, nth| {
                fabric
                    .far
                    .namespace
                    .within(|| nth.during(|| exchange(fabric)))
            });
        },
    );
    for injector in INJECTORS {
        cases.add(
            format!("{injector} fails each allocation of the kernel's workers"),
            || {
                in_workers(injector);
            },
        );
    }
}

fn set(injector: &str, name: &str, value: impl ToString) {
    fs::write(
        format!("/sys/kernel/debug/{injector}/{name}"),
        value.to_string(),
    )
    .unwrap();
}

/// Spares the checkers' own records, and the packets, for which see [`replace_broken_devices`].
fn choose_caches() {
    const SPARED: [&str; 3] = ["kmemleak", "debug_objects", "skbuff"];
    for cache in fs::read_dir("/sys/kernel/slab").unwrap() {
        let cache = cache.unwrap();
        let name = cache.file_name().into_string().unwrap();
        if !SPARED.iter().any(|prefix| name.starts_with(prefix)) {
            fs::write(cache.path().join("failslab"), "1").unwrap();
        }
    }
    set("failslab", "cache-filter", "Y");
}

/// When `cma_ib_new_conn_id` cannot allocate a path record, it destroys its new id under the
/// listener's lock. Lockdep takes that for a deadlock, and turns itself off. The module's own
/// objects of this size are accounted, and so come from another cache.
fn spare_path_records() {
    fs::write("/sys/kernel/slab/kmalloc-96/failslab", "0").unwrap();
}

/// When rxe cannot allocate a packet of a handshake, it never sends another.
fn replace_broken_devices(fabric: &Fabric) {
    let works = || fabric.far.namespace.within(|| exchange(fabric)).is_ok();
    if !works() {
        println!("renewing the devices");
        fabric.renew_devices();
        eventually("the new devices work", works);
    }
}

fn prepare() -> Fabric {
    choose_caches();
    for injector in INJECTORS {
        set(injector, "verbose", 0);
        set(injector, "ignore-gfp-wait", "N");
    }
    set("fail_page_alloc", "ignore-gfp-highmem", "N");
    set("fail_page_alloc", "min-order", 0);
    // A lost packet or handshake must end in an error that this test can wait for.
    let mut options = Options::new();
    options
        .connect_timeout(10 * SECOND)
        .keepalive(Some(5 * SECOND))
        .linger(5 * SECOND);
    let fabric = Fabric::new(PLAIN, &options);
    fabric.assert_serves();
    fabric.listener.set_nonblocking(true).unwrap();
    fabric
}

/// Connects, hands the accepted end over by token, and moves bytes on both paths.
fn exchange(fabric: &Fabric) -> io::Result<()> {
    let far = fabric.options.connect(fabric.address)?;
    let near = loop {
        match fabric.listener.accept() {
            Ok((near, from)) if from == far.local_addr()? => break near,
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => far.take_error()?.map_or(Ok(()), Err)?,
        }
        thread::sleep(SECOND / 50);
    };
    let token = far.export(SECOND * 10)?;
    let imported = token.import().inspect_err(|_| token.revoke().unwrap())?;
    drop(far);
    let far = Stream::from(imported);
    near.set_read_timeout(Some(wait_limit()))?;

    let (data, mut buffer) = (pattern::bytes(0..LENGTH), vec![0; LENGTH as usize]);
    let (first, rest) = data.split_at(5000);
    let taken = far.endpoint().send(first, 0)?;
    (&far).write_all(&first[taken..])?;
    far.take_fast_path()?;
    near.take_fast_path()?;
    let (mut unsent, mut received) = (rest, 0);
    while received < buffer.len() {
        match far.send(unsent, libc::MSG_DONTWAIT) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            taken => unsent = &unsent[taken?..],
        }
        match (&near).read(&mut buffer[received..])? {
            0 => panic!("a clean end after {received} bytes"),
            length => received += length,
        }
        pattern::check(0, &buffer[..received]);
    }
    far.register(8192)?;
    Ok(())
}

/// The rounds of a sweep, by their errno, or 0.
#[derive(Default)]
struct Tally(BTreeMap<i32, Vec<u64>>);

impl Tally {
    fn note(&mut self, round: u64, result: &io::Result<()>) {
        let errno = result.as_ref().err().map(|error| Errno::of(error).unwrap());
        let errno = errno.map_or(0, |errno| errno.0);
        self.0.entry(errno).or_default().push(round);
    }

    fn finish(mut self, fabric: Fabric) {
        let harmless = self.0.remove(&0).unwrap_or_default().len();
        println!("{harmless} rounds managed without");
        for (errno, rounds) in &self.0 {
            println!("{}: rounds {rounds:?}", Errno(*errno));
        }
        assert!(!self.0.is_empty(), "no failure was ever seen");
        assert!(self.0.keys().all(|errno| ERRORS.contains(errno)));
        // This also empties the backlog.
        fabric.listener.set_nonblocking(false).unwrap();
        fabric.assert_serves();
        fabric.await_empty();
        drop(fabric.listener);
        eventually("the quota is given back", || {
            Device::open().unwrap().info().unwrap().memory_used == 0
        });
    }
}

/// This thread's countdown to a failed allocation.
struct Nth {
    file: File,
    n: u64,
    reached: bool,
}

impl Nth {
    fn during<T>(&mut self, body: impl FnOnce() -> T) -> T {
        self.file
            .write_at(self.n.to_string().as_bytes(), 0)
            .unwrap();
        let result = body();
        let mut left = [0; 16];
        self.file.read_at(&mut left, 0).unwrap();
        self.file.write_at(b"0", 0).unwrap();
        self.reached = left.starts_with(b"0\n");
        result
    }
}

/// What a failure in the middle of the RDMA stack may come out as.
const ERRORS: &[i32] = &[
    libc::ENOMEM,
    libc::ENOBUFS,
    // As from `socket`, when there is no memory for an inode.
    libc::ENFILE,
    // rdma_cm had no memory to look for the neighbour or the route.
    libc::EHOSTUNREACH,
    libc::ECONNREFUSED,
    libc::ECONNRESET,
    libc::EPIPE,
    libc::ETIMEDOUT,
];

fn in_caller(round: fn(&Fabric, &mut Nth) -> io::Result<()>) {
    let (fabric, mut tally) = (prepare(), Tally::default());
    let file = File::options()
        .read(true)
        .write(true)
        .open("/proc/thread-self/fail-nth")
        .unwrap();
    let mut nth = Nth {
        file,
        n: 0,
        reached: true,
    };
    while nth.reached {
        nth.n += 1;
        let result = round(&fabric, &mut nth);
        assert!(nth.reached || result.is_ok(), "{result:?} with no fault");
        tally.note(nth.n, &result);
    }
    tally.finish(fabric);
}

/// Marks the workers, and the thread that makes new ones, for an injector's task filter.
fn mark_workers() {
    for entry in fs::read_dir("/proc").unwrap() {
        let path = entry.unwrap().path();
        let name = fs::read_to_string(path.join("comm")).unwrap_or_default();
        if name.starts_with("kworker/") || name == "kthreadd\n" {
            // A worker may have exited.
            let _ = fs::write(path.join("make-it-fail"), "1");
        }
    }
}

fn in_workers(injector: &str) {
    let (fabric, mut tally) = (prepare(), Tally::default());
    spare_path_records();
    mark_workers();
    set(injector, "task-filter", "Y");
    set(injector, "times", 0);
    set(injector, "probability", 100);
    // The injector counts allocations only while it is armed, and fails one when the count is a
    // multiple of the interval. An interval of 1 counts nothing.
    let mut count = 0;
    for n in 1.. {
        set(injector, "interval", count + n);
        set(injector, "times", 1);
        let result = fabric.far.namespace.within(|| exchange(&fabric));
        let unspent = fs::read_to_string(format!("/sys/kernel/debug/{injector}/times")).unwrap();
        set(injector, "times", 0);
        tally.note(n, &result);
        if result.is_err() {
            replace_broken_devices(&fabric);
        }
        if unspent.trim() != "0" {
            break;
        }
        count += if n == 1 { 0 } else { n };
    }
    set(injector, "probability", 0);
    tally.finish(fabric);
}
