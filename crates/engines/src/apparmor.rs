//! What the engines look at, to decide whether their containers get an AppArmor profile.

use std::path::Path;

const SECURITY_DIR: &str = "/sys/kernel/security/apparmor";

pub fn is_enabled() -> bool {
    let state = std::fs::read("/sys/module/apparmor/parameters/enabled");
    state.is_ok_and(|state| state.starts_with(b"Y")) && Path::new(SECURITY_DIR).exists()
}

/// Whether a profile is loaded. Some engines put their version after the name.
pub fn is_loaded(name: &str) -> bool {
    let all = std::fs::read_to_string(Path::new(SECURITY_DIR).join("profiles"));
    all.is_ok_and(|all| all.lines().any(|line| line.starts_with(name)))
}
