//! What an admin has at hand on a node with no systemd.

use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::node::{built_programs, checkout};
use mountwarden_integration::shell::{Finished, run};
use mountwarden_integration::*;

pub const RESTART: &str = "sh /run/node/restart";
pub const HANDLERS: &str = "plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes";

/// A containerd that [`RESTART`] restarts. `more` is added to its config.
pub fn containerd_with(node: &Node, more: &str) -> Containerd {
    write(CONFIG, format!("# Edited by hand.\n{}{more}", Containerd::plain_config(node)));
    start_containerd("")
}

pub fn start_containerd(options: &str) -> Containerd {
    start_containerd_by(&format!("containerd {options}"))
}

/// `command` must become containerd.
pub fn start_containerd_by(command: &str) -> Containerd {
    write(
        "/run/node/restart",
        format!(
            "exec 9>/run/node/restart.lock; flock 9
             if read -r pid </run/node/containerd.pid && kill $pid; then
               while [ -e /proc/$pid ]; do sleep 0.01; done
             fi
             setsid {command} >>/run/node/containerd.log 2>&1 9>&- &
             echo $! >/run/node/containerd.pid"
        ),
    );
    restart_containerd()
}

pub fn restart_containerd() -> Containerd {
    sh(RESTART);
    Containerd::attach()
}

pub fn containerd_pid() -> String {
    read("/run/node/containerd.pid")
}

/// On the default handler.
pub fn pod(name: &'static str) -> Pod {
    Pod { handler: Some(""), name, ..Pod::via(Way::Bare) }
}

pub fn with_net_admin() -> Container {
    Container { add_capabilities: vec!["NET_ADMIN"], ..Container::default() }
}

pub fn cli() -> String {
    built_programs().join("mountwarden").display().to_string()
}

/// `arguments` is shell text.
pub fn try_mountwarden(arguments: &str) -> Finished {
    run(["sh", "-c", &format!("'{}' {arguments}", cli())])
}

#[track_caller]
pub fn mountwarden(arguments: &str) -> String {
    sh(&format!("'{}' {arguments}", cli()))
}

#[track_caller]
pub fn install(options: &str) -> String {
    mountwarden(&format!("install --restart-command '{RESTART}' {options}"))
}

/// Returns the directory that holds the packages, on a node whose dpkg knows of no others.
pub fn build_packages() -> &'static str {
    sh(&format!(
        "mkdir -p /var/lib/dpkg/{{info,updates}}; touch /var/lib/dpkg/status; rm -f /etc/dpkg/dpkg.cfg.d/*
         MOUNTWARDEN_BIN='{}' '{}/scripts/package' --no-build /srv/packages",
        built_programs().display(),
        checkout().display()
    ));
    "/srv/packages"
}

/// Installs a later .deb, whose programs differ from those of the first.
pub fn upgrade_package() -> String {
    sh("dpkg-deb --raw-extract /srv/packages/*.deb /srv/next
        sed -i 's/^Version: .*/&+next/' /srv/next/DEBIAN/control
        for program in /srv/next/usr/lib/mountwarden/mountwarden*; do echo next >>$program; done
        dpkg-deb -Znone --build /srv/next /srv/next.deb
        dpkg --install /srv/next.deb
        for program in /srv/next/usr/lib/mountwarden/mountwarden*; do cmp $program /opt/mountwarden/bin/${program##*/}; done")
}

pub fn enforce() {
    sh(r#"sed -i 's/^mode = "audit"/mode = "enforce"/' /etc/mountwarden/policy.toml"#);
}

/// Whatever an install has left on the node.
pub fn traces() -> String {
    sh("find /etc /opt /var/lib -name 'io.containerd.*' -prune -o \
        -name '*mountwarden*' -prune -not -path '/var/lib/dpkg/*' -print")
}
