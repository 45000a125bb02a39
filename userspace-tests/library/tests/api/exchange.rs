// SPDX-License-Identifier: MIT OR Apache-2.0

//! Requests and replies in one call. The selftests count the system calls.

use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use super::*;

#[test]
fn both_ends_exchange_on_the_fast_path() -> Outcome {
    let (client, server) = fast_pair();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut reply, mut request) = (Vec::new(), [0; 1000]);
            while let length @ 1.. = server.exchange(&reply, &mut request).unwrap() {
                reply = request[..length].to_vec();
            }
        });
        for request in pattern(0, 100_000).chunks(1000) {
            let mut reply = [0; 1000];
            let length = client.exchange(request, &mut reply)?;
            (&client).read_exact(&mut reply[length..])?;
            assert!(reply == request);
        }
        client.shutdown(std::net::Shutdown::Write)
    })?;
    assert_eq!(client.status()?.counters.fast_bytes, 200_000);
    Ok(())
}

#[test]
fn a_request_leaves_although_its_reply_times_out() -> Outcome {
    let (client, server) = fast_pair();
    client.set_read_timeout(Some(Duration::from_millis(10)))?;
    let error = client.exchange(&pattern(0, 10), &mut [0; 10]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WouldBlock);
    read_records(&server, 0, 1, 10)
}
