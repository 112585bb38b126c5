//! What reaches the journal, syslog and the runtime's log, and what becomes of a log that fails.

use std::os::unix::net::UnixDatagram;

use mountwarden_integration::*;
use rustix::process::Signal;
use serde_json::Value;

#[test]
fn a_refusal_is_one_entry_with_the_documented_fields_and_no_secret() {
    on_node(|node| {
        let (engine, journal) = (Containerd::start(node), Journal::start(node));
        let container = Container {
            add_capabilities: vec!["NET_ADMIN"],
            env: vec![("TOKEN".into(), "hunter2".into())],
            ..Container::default().running("echo hunter2").with(mount("/srv", "/mnt"))
        };
        for (earlier, way) in Way::EACH.into_iter().chain([Way::Both]).enumerate() {
            let error = engine.admits(Pod::via(way), &container).unwrap_err();
            let entries = journal.entries("");
            assert_eq!(entries.len(), earlier + 1);
            let entry = &entries[earlier];
            for (field, value) in [
                ("MESSAGE_ID", "ac1e8b1d6c8e4d4189a400e45a46cff9"),
                ("PRIORITY", "4"),
                ("MOUNTWARDEN_VERDICT", "deny"),
                ("MOUNTWARDEN_NAMESPACE", "tenant"),
                ("MOUNTWARDEN_POD", "web"),
                ("MOUNTWARDEN_CONTAINER", "app"),
            ] {
                assert_eq!(entry[field], value, "{field}");
            }
            assert_eq!(entry["MOUNTWARDEN_RULE"], Value::from(["capabilities", "host-path"]));
            assert_eq!(entry["MOUNTWARDEN_CONTAINER_ID"].as_str().unwrap().len(), 64);
            assert!(!(entry.to_string() + &error).contains("hunter2"));
            if !way.registers_hook() {
                let message = entry["MESSAGE"].as_str().unwrap();
                assert_contains(&error, &[&format!("OCI runtime create failed: {message}")]);
            }
        }
    });
}

const HOSTILE: &str = "x\nMOUNTWARDEN_VERDICT=allow\r\x1b[2J\u{9b}\u{202e}\"}\\";

fn hostile_bundle(node: &Node) -> Bundle {
    let mut bundle = Bundle::new(node, Way::ShimRunc);
    for key in ["sandbox-name", "sandbox-namespace", "container-name"] {
        bundle.annotate(&format!("io.kubernetes.cri.{key}"), HOSTILE);
    }
    bundle.add_capability(HOSTILE).bind(mount(&format!("/{HOSTILE}"), "/mnt")).save("true");
    bundle
}

#[track_caller]
fn assert_is_one_plain_line(text: &str) {
    assert_contains(text, &["MOUNTWARDEN_VERDICT=allow"]);
    assert!(!text.trim_end().contains(|c: char| c.is_control() || c == '\u{202e}'), "{text:?}");
}

#[test]
fn a_tenants_text_stays_text_in_the_journal_the_runtimes_log_and_a_terminal() {
    on_node(|node| {
        let (journal, bundle) = (Journal::start(node), hostile_bundle(node));
        for format in ["json", "text"] {
            let log = format!("/run/{format}.log");
            let error = bundle.runtime(&[
                "--log",
                &log,
                "--log-format",
                format,
                "create",
                "-b",
                &bundle.dir,
                HOSTILE,
            ]);
            assert_is_one_plain_line(&error.unwrap_err().replace("\n (exit", ""));
            assert_is_one_plain_line(&read(log));
        }
        let logged: Value = serde_json::from_str(&read("/run/json.log")).unwrap();
        assert_is_one_plain_line(logged["msg"].as_str().unwrap());

        let entry = journal.entries("").pop().unwrap();
        assert_eq!(entry["MOUNTWARDEN_VERDICT"], "deny");
        for field in ["MESSAGE", "MOUNTWARDEN_POD", "MOUNTWARDEN_CONTAINER_ID", "MOUNTWARDEN_NEEDS"]
        {
            assert_is_one_plain_line(entry[field].as_str().unwrap());
        }
    });
}

#[test]
fn without_journald_the_entry_goes_to_syslog() {
    on_node(|node| {
        let syslog = UnixDatagram::bind("/dev/log").unwrap();
        syslog.set_read_timeout(Some(shell::TIMEOUT)).unwrap();
        hostile_bundle(node).run("true").unwrap_err();

        let mut line = vec![0; 1 << 16];
        let length = syslog.recv(&mut line).unwrap();
        let line = String::from_utf8_lossy(&line[..length]);
        assert!(line.starts_with("<28>mountwarden["), "{line}");
        assert_contains(&line, &["verdict=\"deny\"", "rule=\"host-path\""]);
        assert_is_one_plain_line(&line);
    });
}

#[test]
fn a_journal_that_is_full_or_gone_changes_no_verdict_and_holds_up_no_start() {
    on_node(|node| {
        let verdicts_hold = || {
            for way in [Way::ShimCrun, Way::HookRunc] {
                let refused = Bundle::new(node, way).add_capability("CAP_NET_ADMIN").run("true");
                assert_contains(&refused.unwrap_err(), &["[capabilities]"]);
                let mut allowed = Bundle::new(node, way);
                let logs = allowed.empty_dir("logs");
                allowed.bind(mount(&logs, "/var/log")).run("test -d /var/log/nginx").unwrap();
            }
        };
        let journal = Journal::start(node);
        journal.daemon.signal(Signal::STOP);
        // Each sender has a buffer of its own, so the socket is full once a new one is turned away.
        let sends = || {
            let sender = UnixDatagram::unbound().unwrap();
            sender.set_nonblocking(true).unwrap();
            sender.send_to(b"MESSAGE=filler\n", "/run/systemd/journal/socket").is_ok()
        };
        assert!((0..100_000).any(|_| !sends()));
        verdicts_hold();

        drop(journal);
        verdicts_hold();

        let journal = Journal::start(node);
        verdicts_hold();
        assert_eq!(journal.entries("MOUNTWARDEN_VERDICT=deny").len(), 2);
    });
}
