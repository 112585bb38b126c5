//! Whether containerd gives its pods' containers an AppArmor profile, or an SELinux label.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Confinement, apparmor};
use crate::{Sysroot, TomlFile, Wiring};

/// containerd looks nowhere else, and looks only once.
const PARSER: &str = "/sbin/apparmor_parser";
const DEFAULT_PROFILE: &str = "cri-containerd.apparmor.d";

pub fn profiles(root: &Sysroot, wiring: &Wiring) -> Confinement {
    let Ok(parser) = Path::new(PARSER).metadata() else {
        return Confinement::NotAlways(format!("{PARSER} is missing"));
    };
    let disabled = || Confinement::NotAlways("containerd has disable_apparmor = true".into());
    // The files count too, since they hold from its next restart.
    let in_files = flags(root, wiring, "disable_apparmor");
    if in_files.last() == Some(&true) {
        return disabled();
    }
    let (Some(daemon), Ok(status)) = (wiring.daemon(), wiring.cri_status()) else {
        return Confinement::Unknown("containerd does not answer".into());
    };
    if daemon.variable("container").is_some() {
        return Confinement::NotAlways("containerd runs inside a container".into());
    }
    let has_seen_parser = apparmor::is_loaded(DEFAULT_PROFILE)
        || daemon.started_at().is_some_and(|started| parser.ctime() < started);
    match status["disableApparmor"].as_bool() {
        Some(true) => disabled(),
        None => Confinement::Unknown("containerd does not show its disable_apparmor".into()),
        _ if in_files.contains(&true) => {
            Confinement::Unknown("containerd's files disagree on disable_apparmor".into())
        }
        _ if !has_seen_parser => Confinement::Unknown(format!(
            "containerd has not restarted since {PARSER} was installed"
        )),
        Some(false) => Confinement::Always,
    }
}

pub fn labels(root: &Sysroot, wiring: &Wiring) -> Confinement {
    let disabled = || Confinement::NotAlways("containerd lacks enable_selinux = true".into());
    let in_files = flags(root, wiring, "enable_selinux");
    if in_files.last() != Some(&true) {
        return disabled();
    }
    match wiring.cri_status().map(|status| status["enableSelinux"].as_bool()) {
        Ok(Some(true)) => Confinement::Always,
        Ok(Some(false)) => disabled(),
        _ => Confinement::Unknown("containerd does not show its enable_selinux".into()),
    }
}

/// What each file that sets this key of a plugin says. The plugin's name differs between config
/// versions.
fn flags(root: &Sysroot, wiring: &Wiring, key: &str) -> Vec<bool> {
    let of = |file: &TomlFile| {
        file.get(&["plugins"]).as_object()?.values().filter_map(|it| it[key].as_bool()).max()
    };
    wiring.files(root).iter().filter_map(of).collect()
}
