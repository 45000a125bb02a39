// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the variables accept, and what they then mean.

use std::time::Duration;

use rdmafd_settings::{Settings, Transport, Variable};

fn read(values: &[(Variable, &str)]) -> Result<Settings, String> {
    Settings::read(|variable| Some(values.iter().find(|v| v.0 == variable)?.1.into()))
}

#[test]
fn the_first_matching_rule_wins() {
    let rules = "tcp=*:22, auto=192.0.2.0/25:5000-5999,tcp=[2001:db8::/32]:80,auto=2001:db8::7,\
                 tcp=198.51.100.9";
    let settings = read(&[(Variable::Rules, rules), (Variable::RequireRdma, "1")]).unwrap();
    for (server, transport) in [
        ("192.0.2.1:22", Transport::Tcp),
        ("[::]:22", Transport::Tcp),
        ("192.0.2.1:5000", Transport::Auto),
        ("[::ffff:192.0.2.127]:5999", Transport::Auto),
        ("192.0.2.128:5000", Transport::Rdma),
        ("192.0.2.1:6000", Transport::Rdma),
        ("0.0.0.0:5000", Transport::Rdma),
        ("[2001:db8::7]:80", Transport::Tcp),
        ("[2001:db8::7]:81", Transport::Auto),
        ("[2001:db8::8]:81", Transport::Rdma),
        ("198.51.100.9:1", Transport::Tcp),
    ] {
        let chosen = settings.transport(server.parse().unwrap());
        assert_eq!(chosen, transport, "{server}");
    }
}

#[test]
fn values_have_units() {
    let settings = read(&[
        (Variable::FallbackTimeout, "2s"),
        (Variable::BusyPoll, "0"),
        (Variable::SendRing, "64K"),
        (Variable::ReceiveRing, "2M"),
        (Variable::TrafficClass, "0x6a"),
        (Variable::Verbose, ""),
    ])
    .unwrap();
    assert_eq!(settings.fallback_timeout, Some(Duration::from_secs(2)));
    assert_eq!(settings.busy_poll, Some(Duration::ZERO));
    assert_eq!(settings.send_ring, Some(65536));
    assert_eq!(settings.receive_ring, Some(2_097_152));
    assert_eq!(settings.traffic_class, Some(106));
    assert!(!settings.verbose);
}

#[test]
fn a_bad_value_is_named() {
    let too_many = ["192.0.2.1"; 257].join(",");
    for (variable, text, hint) in [
        (Variable::Verbose, "yes", "1 or 0"),
        (Variable::FallbackTimeout, "250", "unit"),
        (Variable::FallbackTimeout, "0ms", "tcp=*"),
        (Variable::FallbackTimeout, "99999999999999999s", "unit"),
        (Variable::BusyPoll, "11ms", "the most is 10ms"),
        (Variable::SendRing, "3M", "16K to 2M"),
        (Variable::ReceiveRing, "1é", "16K to 2M"),
        (Variable::TrafficClass, "256", "0 to 255"),
        (Variable::Rules, "udp=*", "starts with"),
        (Variable::Rules, "tcp=*:9-1", "range"),
        (Variable::Rules, "tcp=*:65536", "port"),
        (Variable::Rules, "tcp=[::1]80", "subnet"),
        (Variable::Rules, "tcp=", "subnet"),
        (Variable::Allow, "192.0.2.0/33", "subnet"),
        (Variable::Allow, ",", "subnet"),
        (Variable::Allow, &too_many, "at most 256"),
    ] {
        let error = read(&[(variable, text)]).unwrap_err();
        let parts = [variable.name(), text, hint];
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}
