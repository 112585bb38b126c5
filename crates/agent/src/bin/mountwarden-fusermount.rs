//! `mountwarden-fusermount`: stands in for `fusermount`, `fusermount3` and `umount` inside a
//! container. It has no privilege, and the agent trusts nothing that it says.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use mountwarden_actions::fuse::fusermount::{self, Arguments, umount};
use mountwarden_policy::printable;

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let (name, quiet, outcome) = match args.next() {
        Some(program) if Path::new(&program).ends_with(umount::NAME) => {
            (umount::NAME, false, umount::run(args.collect()))
        }
        _ => {
            let arguments = Arguments::parse(args);
            let quiet = arguments.as_ref().is_ok_and(|arguments| arguments.quiet);
            ("fusermount", quiet, arguments.and_then(fusermount::run))
        }
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if !quiet {
        let _ = writeln!(std::io::stderr(), "{name}: {}", printable(&format!("{error:#}")));
    }
    ExitCode::FAILURE
}
