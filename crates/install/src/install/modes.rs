//! Tells the admin what the node's mode does to its containers, and what to do next.

use anyhow::Result;
use mountwarden_console::output;
use mountwarden_policy::{Mode, Sourced};

use crate::advice;

const EFFECTS: [(Mode, &str); 3] = [
    (Mode::Observe, "logs violations, refuses none, and changes nothing in any container"),
    (
        Mode::Audit,
        "logs violations, refuses none, and adds unions, host logs, healing and what pods ask for",
    ),
    (
        Mode::Enforce,
        "refuses violations, and adds unions, host logs, healing and what pods ask for",
    ),
];

pub fn explain(mode: &Sourced<Mode>) -> Result<()> {
    output::line("What each mode does, from a container's next start:")?;
    for (each, effect) in EFFECTS {
        let mark = if each == mode.value { '*' } else { ' ' };
        output::line(format!("{mark} {each:8} {effect}"))?;
    }
    let Some(last_step) = advice::toward_enforcing(mode) else { return Ok(()) };
    let place = advice::either("the chart's value policy.NAME", "/etc/mountwarden/policy.d/");
    output::line(format!(
        "To enforce:\n  \
         1. mountwarden scan\n  \
         2. mountwarden policy suggest, and keep the grants that you want in {place}\n  \
         3. {last_step}"
    ))
}
