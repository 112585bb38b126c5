//! For the guest `selinux` alone. Debian's policy lets containerd run no program of ours.

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};

#[test]
fn install_refuses_while_the_policy_would_keep_the_engine_from_running_mountwarden() {
    alone_on_bare_worker(|worker| {
        let (engine, files) = (worker.engine(), "find /etc /opt -ipath '*/mountwarden/*' -type f");
        let state = || (engine.config(), engine.pid(), worker.sh(files));
        worker.sh("setenforce 1");
        let before = state();
        worker.install_package();
        let reason = worker.try_sh("mountwarden install").unwrap_err();
        assert_contains(&reason, &["SELinux denies the engine", "execute", "mountwarden-hook"]);
        assert_eq!(state(), before);

        assert_contains(&worker.sh("setenforce 0; mountwarden install"), &["The shim guards"]);
        let doctor = worker.try_sh("setenforce 1; mountwarden doctor").unwrap_err();
        assert_contains(&doctor, &["SELinux denies the engine"]);
    });
}
