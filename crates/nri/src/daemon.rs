//! `mountwarden nri`: stays connected to the engine, and has it add the hook to each container.
//!
//! An engine starts a container unjudged if its plugin dies or is late. So nothing here judges or
//! touches a tenant's paths: that is left to short-lived children.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mountwarden_console::output::{self, Outcome};
use mountwarden_engines::nri::PLUGIN_NAME;
use mountwarden_node::{Event, Subject};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::connection::Connection;
use crate::control::{Control, Status};
use crate::missed;
use crate::plugin::Plugin;

/// Last, so that it sees what other plugins have added.
const INDEX: &str = "99";
/// Containers that start between the engine's return and the next try are not judged.
const RETRY_WHILE_DOWN: Duration = Duration::from_millis(20);
/// After each failure in a row, the pause doubles up to this.
const MAX_RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Only report the containers that have started without the plugin
    #[arg(long, hide = true)]
    report_missed: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        if self.report_missed {
            return missed::report().map(|()| Outcome::Fine);
        }
        let control = Control::take()?;
        if let Some(plugin) = Plugin::load()? {
            let (next_try, pause) = (Instant::now(), RETRY_WHILE_DOWN);
            let trouble = "it has yet to connect".into();
            Daemon { control, plugin, connection: None, next_try, pause, trouble }.run()?;
        }
        output::note("the NRI plugin is not installed; to install it: mountwarden install --nri");
        Ok(Outcome::Findings)
    }
}

struct Daemon {
    control: Control,
    plugin: Plugin,
    connection: Option<Connection>,
    next_try: Instant,
    pause: Duration,
    /// Why it is not connected.
    trouble: String,
}

impl Daemon {
    /// Returns once the plugin has been uninstalled.
    fn run(mut self) -> Result<()> {
        loop {
            if self.connection.is_none() && self.next_try <= Instant::now() && !self.connect() {
                return Ok(());
            }
            let [is_asked, is_called] = self.wait()?;
            if is_called
                && let Some(Err(error)) =
                    self.connection.as_mut().map(|it| it.serve(&mut self.plugin))
            {
                self.fail(match error.kind() {
                    ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                        "the engine has closed the connection".into()
                    }
                    _ => format!("the connection to the engine failed: {error}"),
                });
            }
            if is_asked {
                if !self.plugin.reload() {
                    return Ok(());
                }
                let connected = self.plugin.connected_to.clone();
                self.control.answer(
                    &connected.map_or(Status::Away(self.trouble.clone()), Status::Connected),
                );
            }
        }
    }

    /// Whether the control socket and the connection are readable.
    fn wait(&self) -> Result<[bool; 2]> {
        let engine = self.connection.as_ref().map(|it| it.socket.as_fd());
        let sockets = [Some(self.control.listener.as_fd()), engine];
        let mut sockets =
            Vec::from_iter(sockets.iter().flatten().map(|it| PollFd::new(it, PollFlags::IN)));
        let pause = Timespec::try_from(self.next_try.saturating_duration_since(Instant::now()))?;
        let timeout = self.connection.is_none().then_some(&pause);
        rustix::io::retry_on_intr(|| poll(&mut sockets, timeout))
            .context("waiting for the engine")?;
        Ok([0, 1].map(|index| sockets.get(index).is_some_and(|it| !it.revents().is_empty())))
    }

    /// Returns whether the plugin is still installed.
    fn connect(&mut self) -> bool {
        let socket = self.plugin.socket.clone();
        match Connection::open(&socket, PLUGIN_NAME, INDEX) {
            // The engine may have come back with another config.
            Ok(_) if !self.plugin.reload() => return false,
            Ok(connection) => match self.plugin.obstacle.clone() {
                None => self.connection = Some(connection),
                Some(obstacle) => self.fail(obstacle),
            },
            Err(error) => {
                self.trouble = format!("nothing answers on {}: {error}", socket.display());
                self.next_try = Instant::now() + RETRY_WHILE_DOWN;
            }
        }
        true
    }

    fn fail(&mut self, trouble: String) {
        let was_connected = self.plugin.connected_to.take().is_some();
        if was_connected || trouble != self.trouble {
            let message = format!("the NRI plugin judges no containers, because {trouble}");
            Subject::default().log(Event::NRI_AWAY, message);
        }
        self.pause = if was_connected { RETRY_WHILE_DOWN } else { MAX_RETRY.min(self.pause * 2) };
        (self.connection, self.trouble, self.next_try) =
            (None, trouble, Instant::now() + self.pause);
    }
}
