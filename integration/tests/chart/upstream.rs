//! What the projects in `config/examples` ask of a node, at the versions that those files name.
//!
//! A container's needs are words: `privileged`, `unconfined` (AppArmor), `spc_t`, `+CAPABILITY`,
//! and host paths, which `:ro`, `:slave` (HostToContainer) and `:shared` (Bidirectional) may follow.

pub struct Workload {
    pub namespace: &'static str,
    pub pod: &'static str,
    pub host_namespaces: &'static [&'static str],
    /// Names and needs.
    pub containers: &'static [(&'static str, &'static str)],
}

const fn workload(
    namespace: &'static str,
    pod: &'static str,
    host_namespaces: &'static [&'static str],
    containers: &'static [(&'static str, &'static str)],
) -> Workload {
    Workload { namespace, pod, host_namespaces, containers }
}

pub const EXAMPLES: &[(&str, &[Workload])] = &[
    ("calico.toml", CALICO),
    ("cilium.toml", CILIUM),
    ("csi-nfs.toml", CSI_NFS),
    ("fluent-bit.toml", FLUENT_BIT),
    ("gpu-operator.toml", GPU_OPERATOR),
    ("istio-sidecars.toml", ISTIO_SIDECARS),
    ("istio.toml", ISTIO),
    ("local-path.toml", LOCAL_PATH),
];

#[rustfmt::skip]
const CALICO: &[Workload] = &[
    workload("tigera-operator", "tigera-operator-7d4b-x2x9k", &["network"], &[
        ("tigera-operator", "/var/lib/calico:ro"),
    ]),
    workload("calico-system", "calico-typha-7d4b-x2x9k", &["network"], &[("calico-typha", "")]),
    workload("calico-system", "calico-node-x2x9k", &["network"], &[
        ("flexvol-driver", "privileged /usr/libexec/kubernetes/kubelet-plugins/volume/exec/nodeagent~uds"),
        ("ebpf-bootstrap", "privileged /sys/fs:shared /var/run/calico:shared /proc:ro"),
        ("install-cni", "privileged /opt/cni/bin /etc/cni/net.d"),
        ("calico-node", "privileged /lib/modules:ro /run/xtables.lock /var/run/nodeagent /var/run/calico
            /var/lib/calico /sys/fs/bpf /var/log/calico/cni /etc/cni/net.d"),
    ]),
    workload("calico-system", "csi-node-driver-x2x9k", &[], &[
        ("calico-csi", "privileged /var/run /var/lib/kubelet/plugins/csi.tigera.io /var/lib/kubelet:shared"),
        ("csi-node-driver-registrar", "privileged /var/lib/kubelet/plugins/csi.tigera.io
            /var/lib/kubelet/plugins_registry"),
    ]),
];

#[rustfmt::skip]
const CILIUM: &[Workload] = &[
    workload("cilium", "cilium-x2x9k", &["network"], &[
        ("config", "unconfined +NET_ADMIN"),
        ("mount-cgroup", "unconfined spc_t +SYS_ADMIN +SYS_CHROOT +SYS_PTRACE /proc /opt/cni/bin"),
        ("apply-sysctl-overwrites", "unconfined spc_t +SYS_ADMIN +SYS_CHROOT +SYS_PTRACE /proc /opt/cni/bin"),
        ("mount-bpf-fs", "privileged /sys/fs/bpf:shared"),
        ("clean-cilium-state", "unconfined spc_t +NET_ADMIN +SYS_MODULE +SYS_ADMIN +SYS_RESOURCE
            /sys/fs/bpf /run/cilium/cgroupv2:slave /var/run/cilium"),
        ("install-cni-binaries", "unconfined spc_t /opt/cni/bin"),
        ("cilium-agent", "unconfined spc_t +NET_ADMIN +NET_RAW +IPC_LOCK +SYS_MODULE +SYS_ADMIN
            +SYS_RESOURCE +SYSLOG /var/run/cilium/envoy/sockets /proc/sys/net /proc/sys/kernel
            /sys/fs/bpf:slave /var/run/cilium /var/run/netns:slave /etc/cni/net.d /lib/modules:ro
            /run/xtables.lock"),
    ]),
    workload("cilium", "cilium-envoy-x2x9k", &["network"], &[
        ("cilium-envoy", "unconfined spc_t +NET_ADMIN +SYS_ADMIN /var/run/cilium/envoy/sockets
            /var/run/cilium/envoy/artifacts:ro /sys/fs/bpf:slave"),
    ]),
    workload("cilium", "cilium-operator-7d4b-x2x9k", &["network"], &[("cilium-operator", "")]),
];

#[rustfmt::skip]
const CSI_NFS: &[Workload] = &[
    workload("csi-nfs", "csi-nfs-node-x2x9k", &["network"], &[
        ("liveness-probe", "/var/lib/kubelet/plugins/csi-nfsplugin"),
        ("node-driver-registrar", "/var/lib/kubelet/plugins/csi-nfsplugin /var/lib/kubelet/plugins_registry"),
        ("nfs", "privileged /var/lib/kubelet/plugins/csi-nfsplugin /var/lib/kubelet/pods:shared"),
    ]),
    workload("csi-nfs", "csi-nfs-controller-7d4b-x2x9k", &["network"], &[
        ("csi-provisioner", ""),
        ("nfs", "privileged /var/lib/kubelet/pods:shared"),
    ]),
];

#[rustfmt::skip]
const FLUENT_BIT: &[Workload] = &[
    workload("logging", "fluent-bit-x2x9k", &[], &[
        ("fluent-bit", "/var/log /var/lib/docker/containers:ro /etc/machine-id:ro"),
    ]),
];

#[rustfmt::skip]
const GPU_OPERATOR: &[Workload] = &[
    workload("gpu-operator", "gpu-operator-node-feature-discovery-worker-x2x9k", &[], &[
        ("worker", "/boot:ro /etc/os-release:ro /sys:ro /usr/lib:ro /lib:ro /proc/swaps:ro
            /etc/kubernetes/node-feature-discovery/features.d:ro"),
    ]),
    workload("gpu-operator", "nvidia-driver-daemonset-x2x9k", &["pid"], &[
        ("k8s-driver-manager", "privileged /run/nvidia:shared /:slave:ro /sys /run/mellanox/drivers:slave"),
        ("nvidia-driver-ctr", "privileged /run/nvidia:shared /run/nvidia-fabricmanager /run/nvidia-topologyd
            /var/log /dev/log /etc/os-release:ro /run/mellanox/drivers/usr/src:slave
            /run/mellanox/drivers:slave /sys/devices/system /sys/module/firmware_class/parameters/path
            /run/nvidia/driver/lib/firmware"),
    ]),
    workload("gpu-operator", "nvidia-container-toolkit-daemonset-x2x9k", &["pid"], &[
        ("driver-validation", "privileged /run/nvidia/driver:slave /run/nvidia/validations:shared /:slave:ro /dev/char"),
        ("nvidia-container-toolkit-ctr", "privileged /run/nvidia/toolkit /run/nvidia/validations
            /usr/local/nvidia /run/containers/oci/hooks.d /run/nvidia/driver:slave /:slave:ro /var/run/cdi
            /etc/containerd /etc/containerd/conf.d /run/containerd"),
    ]),
    workload("gpu-operator", "nvidia-operator-validator-x2x9k", &[], &[
        ("driver-validation", "privileged /:slave:ro /run/nvidia/driver:slave /run/nvidia/validations:shared /dev/char"),
        ("nvidia-operator-validator", "privileged /run/nvidia/validations:shared"),
    ]),
    workload("gpu-operator", "nvidia-cuda-validator-x2x9k", &[], &[("cuda-validation", "privileged")]),
    workload("gpu-operator", "nvidia-device-plugin-daemonset-x2x9k", &[], &[
        ("toolkit-validation", "privileged /run/nvidia/validations:slave"),
        ("nvidia-device-plugin", "privileged /var/lib/kubelet/device-plugins /run/nvidia/validations
            /run/nvidia/driver:slave /:slave:ro /var/run/cdi /run/nvidia/mps/shm /run/nvidia/mps"),
    ]),
    workload("gpu-operator", "gpu-feature-discovery-x2x9k", &[], &[
        ("toolkit-validation", "privileged /run/nvidia:slave"),
        ("gpu-feature-discovery", "privileged /etc/kubernetes/node-feature-discovery/features.d /sys:ro"),
    ]),
    workload("gpu-operator", "nvidia-dcgm-exporter-x2x9k", &[], &[
        ("toolkit-validation", "privileged /run/nvidia:slave"),
        ("nvidia-dcgm-exporter", "privileged /var/lib/kubelet/pod-resources:ro"),
    ]),
    workload("gpu-operator", "nvidia-mig-manager-x2x9k", &["pid", "ipc"], &[
        ("nvidia-mig-manager", "privileged /run/nvidia/validations /sys /:slave /run/nvidia/driver:slave /var/run/cdi"),
    ]),
    workload("gpu-operator", "nvidia-device-plugin-mps-control-daemon-x2x9k", &["pid"], &[
        ("toolkit-validation", "privileged /run/nvidia:slave"),
        ("mps-control-daemon-mounts", "privileged /run/nvidia/mps:shared"),
        ("mps-control-daemon-ctr", "privileged /run/nvidia/mps/shm /run/nvidia/mps"),
    ]),
];

#[rustfmt::skip]
const ISTIO: &[Workload] = &[
    workload("istio-system", "istio-cni-node-x2x9k", &[], &[
        ("install-cni", "unconfined +NET_ADMIN +NET_RAW +SYS_PTRACE +SYS_ADMIN +DAC_OVERRIDE /opt/cni/bin
            /proc:ro /etc/cni/net.d /var/run/istio-cni /var/run/netns:slave /var/run/ztunnel"),
    ]),
    workload("istio-system", "ztunnel-x2x9k", &[], &[
        ("istio-proxy", "+NET_ADMIN +SYS_ADMIN +NET_RAW /var/run/ztunnel"),
    ]),
];

const ISTIO_SIDECARS: &[Workload] =
    &[workload("bookinfo", "reviews-7d4b-x2x9k", &[], &[("istio-init", "+NET_ADMIN +NET_RAW")])];

#[rustfmt::skip]
const LOCAL_PATH: &[Workload] = &[
    workload("local-path-storage", "helper-pod-create-pvc-1", &[], &[("helper-pod", "/opt/local-path-provisioner")]),
    workload("local-path-storage", "helper-pod-create-pvc-2", &[], &[("helper-pod", "/var/local-path-provisioner")]),
];
