//! Kubernetes' own servers, at the machine's full speed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;

use super::api::{self, ADMIN_TOKEN, Api, CERTIFICATE, HOST, KUBECONFIG, KUBELET_TOKEN, PORT};
use super::guest::NAME;
use super::second;
use crate::node::{Node, tool};
use crate::shell::{Daemon, read, sh, write};

const DIR: &str = "/run/node/api";

pub struct ControlPlane {
    api_server: PathBuf,
    daemons: Vec<Daemon>,
}

impl ControlPlane {
    /// Starts etcd and the API server.
    pub fn start(node: &Node) -> Option<Self> {
        Self::start_with(node, "")
    }

    /// The same, with more options for the API server.
    pub fn start_with(_: &Node, options: &str) -> Option<Self> {
        let (etcd, api_server) = (tool("etcd")?, tool("kube-apiserver")?);
        let tokens = format!(
            "{ADMIN_TOKEN},admin,admin,system:masters\n\
             {KUBELET_TOKEN},system:node:{NAME},kubelet,system:nodes\n\
             {},system:node:{},second,system:nodes\n",
            second::TOKEN,
            second::NAME
        );
        write(format!("{DIR}/tokens"), tokens);
        write(KUBECONFIG, api::kubeconfig(ADMIN_TOKEN, CERTIFICATE));
        sh(&format!(
            "openssl ecparam -name prime256v1 -genkey -noout -out {DIR}/accounts.key
             ip address add {HOST}/32 dev lo"
        ));

        let etcd = format!(
            "'{}' --data-dir /var/lib/etcd --listen-peer-urls http://127.0.0.1:2380 \
             --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379",
            etcd.display()
        );
        let server = format!(
            "'{}' --etcd-servers http://127.0.0.1:2379 --cert-dir {DIR} --secure-port {PORT} \
             --bind-address {HOST} --advertise-address {HOST} --endpoint-reconciler-type none \
             --service-cluster-ip-range 10.96.0.0/24 --allow-privileged \
             --authorization-mode Node,RBAC --kubelet-preferred-address-types InternalIP \
             --token-auth-file {DIR}/tokens --service-account-issuer https://{HOST}:{PORT} \
             --service-account-key-file {DIR}/accounts.key \
             --service-account-signing-key-file {DIR}/accounts.key {options}",
            api_server.display()
        );
        write(format!("{DIR}/command"), server);
        Some(Self { api_server, daemons: vec![Daemon::start("etcd", &etcd), start_api_server()] })
    }

    /// Kills the API server, runs `meanwhile`, and starts one that lasts as long as the node.
    pub fn without_api_server(meanwhile: impl FnOnce()) {
        sh(&format!("kill -KILL $(<{DIR}/pid)"));
        let ran = catch_unwind(AssertUnwindSafe(meanwhile));
        std::mem::forget(start_api_server());
        ran.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Starts the controller manager and the scheduler, which come in the API server's package.
    pub fn start_controllers(&mut self) {
        // A worker that boots again under emulation is away for minutes.
        let controllers = format!(
            "--root-ca-file {CERTIFICATE} --service-account-private-key-file {DIR}/accounts.key \
             --node-monitor-grace-period 1h"
        );
        for (name, options) in [("kube-controller-manager", &*controllers), ("kube-scheduler", "")]
        {
            let command = format!(
                "'{}' --kubeconfig {KUBECONFIG} --leader-elect=false --secure-port 0 {options}",
                self.api_server.with_file_name(name).display()
            );
            self.daemons.push(Daemon::start(name, &command));
        }
    }
}

fn start_api_server() -> Daemon {
    let server = Daemon::start("kube-apiserver", &read(format!("{DIR}/command")));
    write(format!("{DIR}/pid"), server.pid().to_string());
    super::wait_until("the API server is ready", || Api.try_get("/readyz").is_ok());
    server
}
