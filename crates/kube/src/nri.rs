//! Keeps the NRI plugin, after a move to the shim, for the pods that are older than the shim.

use std::time::Duration;

use anyhow::Result;
use mountwarden_node::cluster::chart::PluginNeed;
use mountwarden_node::paths::CLI;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::container::{ErrorLog, log};
use crate::{install, node};

const LOOK_EVERY: Duration = Duration::from_secs(10);

/// Returns once the node has no plugin.
pub async fn retire() {
    let (mut own, mut errors) = (None, ErrorLog::default());
    while errors.note(look(&mut own).await) != Some(PluginNeed::Absent) {
        sleep(LOOK_EVERY).await;
    }
}

/// `own` stands by for systemd's plugin, or serves where there is none.
async fn look(own: &mut Option<Child>) -> Result<PluginNeed> {
    let need = serde_json::from_slice(&node::chart("plugin-need", &()).await?)?;
    if need != PluginNeed::Absent
        && !own.as_mut().is_some_and(|it| matches!(it.try_wait(), Ok(None)))
    {
        log("The NRI plugin stays for as long as a pod is older than the shim.");
        let mut command = Command::new(node::installed(CLI));
        command.arg("nri").kill_on_drop(true);
        *own = Some(node::spawn(command).await?);
    }
    if need == PluginNeed::Spare {
        install::run(node::installed(CLI), &["uninstall", "--nri"]).await?;
        return Ok(PluginNeed::Absent);
    }
    Ok(need)
}
