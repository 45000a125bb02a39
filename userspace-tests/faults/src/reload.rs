// SPDX-License-Identifier: MIT OR Apache-2.0

//! Loading and unloading the module.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use rdmafd::{Device, Options};
use rdmafd_harness::{errno, eventually, pattern, required, soaking, totals, Cases};

use crate::fabric::{Fabric, PLAIN};

pub fn add(cases: &mut Cases) {
    cases.add(
        "rmmod is refused under a connection, even a closing one",
        refused,
    );
    cases.add("100 rounds of rmmod and insmod", reload);
}

fn rmmod() -> io::Result<()> {
    // SAFETY: The name is a C string.
    match unsafe {
        libc::syscall(
            libc::SYS_delete_module,
            c"rdmafd".as_ptr(),
            libc::O_NONBLOCK,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn insmod() {
    let file = File::open(required::<String>("RDMAFD_KO")).unwrap();
    // SAFETY: The parameters are a C string.
    let result =
        unsafe { libc::syscall(libc::SYS_finit_module, file.as_raw_fd(), c"".as_ptr(), 0) };
    assert_eq!(result, 0, "insmod: {}", io::Error::last_os_error());
}

fn refused() {
    let fabric = Fabric::new(PLAIN, &Options::new());
    let [near, mut far] = fabric.connect();
    far.set_nonblocking(true).unwrap();
    let queued = far.write(&pattern::bytes(0..200_000)).unwrap() as u64;
    drop((far, fabric.listener));
    assert_eq!(errno(rmmod()), libc::EWOULDBLOCK);
    let (end, result) = pattern::drain(near, 0);
    assert_eq!((end, result.unwrap()), (queued, ()));
}

fn reload() {
    let mut fabric = Fabric::new(PLAIN, &Options::new());
    for round in 0..100 {
        if round % 5 == 0 || soaking() {
            // The unload races with a close in some rounds, and with a reset in others.
            let [near, mut far] = fabric.connect();
            far.take_fast_path().unwrap();
            far.write_all(&pattern::bytes(0..2000)).unwrap();
            pattern::expect(&near, 0..1000 + 1000 * (round % 2));
        }
        drop(fabric.listener);
        eventually("the module unloads", || rmmod().is_ok());
        assert_eq!(errno(Device::open()), libc::ENOENT);
        insmod();
        assert_eq!(totals().connections, 0);
        fabric.listener = fabric
            .near
            .namespace
            .within(|| Options::new().bind(fabric.address))
            .unwrap();
    }
}
