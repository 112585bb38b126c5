apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
staticPodPath: /etc/kubernetes/manifests
resolvConf: ""
# Nothing answers there, but with none each pod gets a warning.
clusterDNS: [10.96.0.10]
makeIPTablesUtilChains: false
# Only the control plane can reach it.
authentication:
  anonymous: { enabled: true }
  webhook: { enabled: false }
authorization: { mode: AlwaysAllow }
# No image could be pulled again.
imageGCHighThresholdPercent: 100
# Measuring disks is slow under emulation.
localStorageCapacityIsolation: false
