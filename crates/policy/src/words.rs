//! The fixed words of a policy and of a decision.

// Each of these runs from the tightest to the loosest, so that `max` loosens.
keywords! {
    Mode {
        Enforce = "enforce",
        /// Refuses nothing, and still supplies unions, host logs, healing and what pods ask for.
        Audit = "audit",
        /// Logs as `Audit` does, and changes nothing in any container.
        Observe = "observe",
    }
}
keywords! { Profile { Restricted = "restricted", Baseline = "baseline", Privileged = "privileged" } }
keywords! {
    Propagation { None = "none", HostToContainer = "host-to-container", Bidirectional = "bidirectional" }
}

keywords! { HostNamespace { Network = "network", Pid = "pid", Ipc = "ipc", Mount = "mount" } }
keywords! { Strategy { Auto = "auto", Overlay = "overlay", Seed = "seed" } }
keywords! { Verdict { Allow = "allow", Audit = "audit", Deny = "deny" } }

keywords! {
    /// A rule's name. A refusal lists its rules in this order.
    Rule {
        Privileged = "privileged",
        HostProcess = "host-process",
        Capabilities = "capabilities",
        AddedCapabilities = "added-capabilities",
        HostNamespaces = "host-namespaces",
        HostPorts = "host-ports",
        ProbeHost = "probe-host",
        HostPath = "host-path",
        Devices = "devices",
        UnmaskedProc = "unmasked-proc",
        Sysctls = "sysctls",
        SecurityModule = "security-module",
        UnconfinedSeccomp = "unconfined-seccomp",
        Restore = "restore",
        Propagation = "propagation",
        MountLeak = "mount-leak",
        Fuse = "fuse",
        OwnPaths = "own-paths",
        VolumeTypes = "volume-types",
        RunAsRoot = "run-as-root",
        PrivilegeEscalation = "privilege-escalation",
        Seccomp = "seccomp",
    }
}
