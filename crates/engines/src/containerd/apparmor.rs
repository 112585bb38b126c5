//! Whether containerd gives its pods' containers an AppArmor profile.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::apparmor::{self, Profiles};
use crate::{Sysroot, TomlFile, Wiring};

/// containerd looks nowhere else, and looks only once.
const PARSER: &str = "/sbin/apparmor_parser";
const DEFAULT_PROFILE: &str = "cri-containerd.apparmor.d";

pub fn profiles(root: &Sysroot, wiring: &Wiring) -> Profiles {
    let Ok(parser) = Path::new(PARSER).metadata() else {
        return Profiles::NotAlways(format!("{PARSER} is missing"));
    };
    let disabled = || Profiles::NotAlways("containerd has disable_apparmor = true".into());
    // The files count too, since they hold from its next restart.
    let in_files = Vec::from_iter(wiring.files(root).iter().filter_map(disables));
    if in_files.last() == Some(&true) {
        return disabled();
    }
    let (Some(daemon), Ok(status)) = (wiring.daemon(), wiring.cri_status()) else {
        return Profiles::Unknown("containerd does not answer".into());
    };
    if daemon.variable("container").is_some() {
        return Profiles::NotAlways("containerd runs inside a container".into());
    }
    let has_seen_parser = apparmor::is_loaded(DEFAULT_PROFILE)
        || daemon.started_at().is_some_and(|started| parser.ctime() < started);
    match status["disableApparmor"].as_bool() {
        Some(true) => disabled(),
        None => Profiles::Unknown("containerd does not show its disable_apparmor".into()),
        _ if in_files.contains(&true) => {
            Profiles::Unknown("containerd's files disagree on disable_apparmor".into())
        }
        _ if !has_seen_parser => {
            Profiles::Unknown(format!("containerd has not restarted since {PARSER} was installed"))
        }
        Some(false) => Profiles::Always,
    }
}

/// A file's `disable_apparmor`. The plugin's name differs between config versions.
fn disables(file: &TomlFile) -> Option<bool> {
    let plugins = file.get(&["plugins"]);
    plugins.as_object()?.values().filter_map(|plugin| plugin["disable_apparmor"].as_bool()).max()
}
