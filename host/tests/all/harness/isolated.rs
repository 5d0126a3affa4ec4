//! A machine of its own, for a test of something that listens on fixed ports or on every address.

use std::process::Command;

const MARK: &str = "ISOLATED_TEST";

/// Runs this test again, and `body` in it, as root of new namespaces. The only network there is
/// loopback, `hosts` resolve to it, and every process ends with the test.
pub fn isolated(hosts: &[&str], needs_real_root: bool, body: impl FnOnce()) {
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let names = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&names, format!("127.0.0.1 localhost {}\n", hosts.join(" "))).unwrap();
    // Without a second address, getaddrinfo takes the machine to have no network.
    let script = r#"ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost &&
        mount --bind "$0" /etc/hosts && "$@"; exit"#;
    // SAFETY: `geteuid` has no preconditions.
    let words: &[_] = match (needs_real_root, unsafe { libc::geteuid() }) {
        (false, _) => &["unshare", "--map-root-user"],
        (true, 0) => &["unshare"],
        (true, _) => &["sudo", "--preserve-env", "unshare"],
    };
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).args(["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]);
    command.args(["sh", "-c", script]).arg(names.path()).arg(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    let output =
        command.env(MARK, "1").env("PATH", concat!(env!("PATH"), ":/usr/sbin")).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
}
