//! `mountwarden-fusermount`: stands in for `fusermount` and `fusermount3` inside a container. It
//! has no privilege, and the agent trusts nothing that it says.

use std::io::Write;
use std::process::ExitCode;

use mountwarden_actions::fuse::fusermount::{self, Arguments};
use mountwarden_policy::printable;

fn main() -> ExitCode {
    let arguments = Arguments::parse(std::env::args_os().skip(1));
    let quiet = arguments.as_ref().is_ok_and(|arguments| arguments.quiet);
    let Err(error) = arguments.and_then(fusermount::run) else { return ExitCode::SUCCESS };
    if !quiet {
        let _ = writeln!(std::io::stderr(), "fusermount: {}", printable(&format!("{error:#}")));
    }
    ExitCode::FAILURE
}
