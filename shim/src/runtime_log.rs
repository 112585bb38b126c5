//! Gives the reason for a refusal where engines look for a runtime's error.

use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use mountwarden_node::now;
use mountwarden_policy::timestamp;
use rustix::fs::{Mode, OFlags};
use serde_json::json;

use crate::command_line::CommandLine;

pub fn report(line: &CommandLine, reason: &str) {
    let _ = writeln!(std::io::stderr(), "{reason}");
    let Some(log) = line.value("log").map(|log| log.as_bytes()) else { return };
    // crun also takes `file:PATH`, and two logs that the journal entry serves already.
    if log.starts_with(b"journald:") || log.starts_with(b"syslog:") {
        return;
    }
    let time = timestamp(now());
    let entry = match line.value("log-format") {
        Some(format) if format == "json" => {
            json!({"level": "error", "msg": reason, "time": time}).to_string()
        }
        _ => format!("time={time:?} level=error msg={reason:?}"),
    };
    let flags =
        OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::NONBLOCK | OFlags::CLOEXEC;
    if let Ok(file) =
        rustix::fs::open(log.strip_prefix(b"file:").unwrap_or(log), flags, Mode::from(0o644))
    {
        let _ = File::from(file).write_all((entry + "\n").as_bytes());
    }
}
