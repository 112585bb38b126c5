image:
  # Required: where you pushed the image that scripts/image builds.
  repository: ""
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# "observe" logs violations, and changes nothing in any container. Start with it.
# "audit" logs them too, and adds unions, host logs, healing and what pods ask for.
# "enforce" also refuses them. "" leaves the choice to the policy's files.
mode: audit

# Policy files by name. Each becomes /etc/mountwarden/policy.d/chart-NAME.toml, with no restart.
# "" removes one. With --reuse-values, null does not.
#   --set-file policy.calico=config/examples/calico.toml
policy: {}

# Take a new policy even on a node where it would newly refuse running or finished containers.
force: false

# Tries a mode or policy files on a few nodes first.
trial:
  # Their names, in which * stands for any text. Each must fit a node.
  nodes: []
  mode: ""
  # Each takes the place of the file of that name under policy. "" removes it.
  policy: {}

# Keys of each node's node.toml, such as kubelet_root or seed_max_size. A change rolls the pods.
node: {}

# Gives the pod a token, for namespace labels, hostPath PersistentVolumes, the teams' ConfigMaps,
# Events and the nodes' status. Without it, a new policy takes the kubelet's minute to arrive.
apiAccess: true

# Gives the API server the policy too, so that kubectl apply refuses or warns at once.
admission:
  enabled: false
  # "warn" only warns, whatever the nodes do. "enforce" refuses what the policy denies.
  mode: enforce
  # Where the pod that writes it runs: best on nodes with no tenants. Empty is the nodeSelector below.
  nodeSelector: {}
  tolerations: []

# Guards through an NRI plugin, with no change to the engine's config and no restart. For nodes that
# write that config anew at each boot. It needs containerd 2, CRI-O 1.30, or NRI turned on.
nri:
  enabled: false
  # The engine drops a plugin that is slow to answer.
  resources:
    requests:
      cpu: 100m
      memory: 16Mi

# Where the programs go on the node. It must be writable, and must run programs.
prefix: /opt/mountwarden
# Install even where the default handler cannot be guarded, or each boot drops the shim.
acceptGaps: false

# "containerd" or "cri-o". Empty detects it.
engine: ""
# A shell command that restarts the engine, run on the node. Empty uses systemctl.
restartCommand: ""

# Removes this taint from a node once it is guarded. Have the kubelet register new nodes with it.
startupTaint:
  enabled: false
  key: mountwarden/unguarded

metrics:
  # Serves /metrics on this port of each node's address, to anyone who can reach it. 0 does not.
  port: 0
  # node-exporter's --collector.textfile.directory, as the node sees it. Empty writes no metrics.
  textfileDirectory: ""
  intervalSeconds: 30

# Takes mountwarden off the nodes. Roll this out before `helm uninstall`, which leaves them guarded.
uninstall: false

# How many nodes are upgraded at a time. A policy reaches all of them at once.
maxUnavailable: 1

nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
podAnnotations: {}
podLabels: {}
# For each container. No limits: a killed agent serves no FUSE mount and heals no volume.
resources:
  requests:
    cpu: 5m
    memory: 16Mi
