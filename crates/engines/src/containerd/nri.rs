//! containerd's settings for NRI.

use anyhow::Result;

use crate::edit::Root;
use crate::nri::{Nri, Releases, USUAL_SOCKET};
use crate::{Wiring, setting};

const PLUGIN: &str = "io.containerd.nri.v1.nri";

pub fn settings(root: &Root, wiring: &Wiring) -> Result<Nri> {
    let files = wiring.files(root);
    let key = |name| ["plugins", PLUGIN, name];
    let of_validator = |name| ["plugins", PLUGIN, "default_validator", name];
    let is_set = |keys: &[&str]| anyhow::Ok(setting(&files, keys)? == Some(true));
    let text =
        |keys: &[&str]| anyhow::Ok(setting::<String>(&files, keys)?.filter(|it| !it.is_empty()));
    let validates = is_set(&of_validator("enable"))?;
    let (no_connections, no_hooks) = ("disable_connections", "reject_oci_hook_adjustment");
    let required = setting(&files, &of_validator("required_plugins"))?;
    Ok(Nri {
        socket: text(&key("socket_path"))?.unwrap_or(USUAL_SOCKET.into()).into(),
        is_enabled: setting(&files, &key("disable"))?.map(|is_disabled: bool| !is_disabled),
        obstacle: (is_set(&key(no_connections))?.then_some(no_connections))
            .or((validates && is_set(&of_validator(no_hooks))?).then_some(no_hooks)),
        required_plugins: required.filter(|_| validates).unwrap_or_default(),
        tolerating_annotation: text(&of_validator("tolerate_missing_plugins_annotation"))?,
        releases: Releases { nri: [1, 7], nri_by_default: [2, 0], required_plugins: [2, 2] },
        how_to_enable: "set disable = false under [plugins.\"io.containerd.nri.v1.nri\"]",
        how_to_require: "under [plugins.\"io.containerd.nri.v1.nri\".default_validator], \
                         set enable = true and required_plugins = [\"mountwarden\"]",
    })
}
