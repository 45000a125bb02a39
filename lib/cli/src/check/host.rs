// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a bug report needs to know about a host.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use nix::unistd::{sysconf, SysconfVar};
use rdmafd::Device;

const UNKNOWN: &str = "unknown";

/// Returns labelled facts. One that cannot be found is no error.
pub fn describe() -> Vec<(String, String)> {
    let mut facts = vec![
        (
            "command",
            concat!("rdmafd ", env!("CARGO_PKG_VERSION")).into(),
        ),
        ("module", module()),
        ("kernel", read("/proc/version").unwrap_or(UNKNOWN.into())),
        ("system", system().unwrap_or(UNKNOWN.into())),
        ("machine", machine()),
    ];
    for device in entries("/sys/class/infiniband") {
        facts.push(("device", describe_device(&device)));
        let ports = entries(device.join("ports"));
        facts.extend(ports.iter().map(|port| ("", describe_port(port))));
    }
    facts.push(("doctor", doctor().unwrap_or(UNKNOWN.into())));
    let owned = |(label, text): (&str, _)| (label.into(), text);
    facts.into_iter().map(owned).collect()
}

fn module() -> String {
    let info = match Device::open().and_then(|device| Ok(device.info()?)) {
        Ok(info) => info,
        Err(error) => return error.to_string(),
    };
    let mut text = format!("ABI {}, features {:#x}", info.abi_version, info.features);
    // The identifier follows the note's header. It tells apart builds that have one version.
    let note = fs::read("/sys/module/rdmafd/notes/.note.gnu.build-id").unwrap_or_default();
    if let Some(id) = note.get(16..) {
        text += ", build ";
        text.extend(id.iter().map(|byte| format!("{byte:02x}")));
    }
    text
}

fn system() -> Option<String> {
    let release = read("/etc/os-release")?;
    let name = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(name.trim_matches('"').into())
}

fn machine() -> String {
    let processors = thread::available_parallelism().map_or(0, usize::from);
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(0);
    let architecture = env::consts::ARCH;
    format!("{architecture}, {processors} processors, pages of {page} bytes")
}

fn describe_device(device: &Path) -> String {
    let driver = fs::read_link(device.join("device/driver")).ok();
    let attribute = |name| read(device.join(name));
    list(
        name(device),
        [
            ("driver", driver.as_deref().map(name)),
            ("type", attribute("node_type")),
            ("model", attribute("hca_type")),
            ("board", attribute("board_id")),
            ("firmware", attribute("fw_ver")),
            ("NUMA node", attribute("device/numa_node")),
            ("IOMMU", attribute("device/iommu_group/type")),
        ],
    )
}

fn describe_port(port: &Path) -> String {
    let attribute = |name| read(port.join(name));
    let interface = attribute("gid_attrs/ndevs/0");
    let mtu = interface
        .as_ref()
        .and_then(|name| read(format!("/sys/class/net/{name}/mtu")));
    list(
        format!("port {}", name(port)),
        [
            ("state", attribute("state")),
            ("link", attribute("link_layer")),
            ("rate", attribute("rate")),
            ("interface", interface),
            ("MTU", mtu),
        ],
    )
}

/// The warnings and problems that `rdmafd doctor` finds.
fn doctor() -> Option<String> {
    let mut command = Command::new(env::current_exe().ok()?);
    let output = command.args(["doctor", "--quiet"]).output().ok()?;
    match String::from_utf8_lossy(&output.stdout).trim_end() {
        "" => output.status.success().then(|| "nothing to report".into()),
        findings => Some(findings.into()),
    }
}

/// Follows `subject` with those of its attributes that exist.
fn list<const N: usize>(subject: String, attributes: [(&str, Option<String>); N]) -> String {
    let known = attributes
        .into_iter()
        .filter_map(|(label, value)| Some(format!("{label} {}", value?)));
    known.fold(subject, |text, attribute| text + ", " + &attribute)
}

fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// The text of a small file, without the number that sysfs puts before a name, as in `4: ACTIVE`.
fn read(path: impl AsRef<Path>) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let text = match text.split_once(": ") {
        Some((number, name)) if number.parse::<u8>().is_ok() => name,
        _ => &text,
    };
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
