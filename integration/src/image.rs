//! Images, built from this machine's Debian packages, in the archive form that both engines load.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::node::{checkout, skip, tools};
use crate::shell::{read, sh, write};

#[derive(Clone, Debug, Hash)]
pub struct Image {
    layers: Vec<PathBuf>,
    config: String,
}

/// A layer that `rootfs.sh` builds, kept between runs beside the test programs. The directory
/// holds the same files unpacked.
pub fn shared_layer(kind: &str) -> PathBuf {
    let script = checkout().join("integration/rootfs.sh");
    let cache = std::env::current_exe().unwrap().with_file_name("layers");
    let dir = cache.join(format!("{kind}-{:x}", hash(&read(&script))));
    std::fs::create_dir_all(&cache).unwrap();
    let lock = File::open(&cache).unwrap();
    lock.lock().unwrap();
    if !dir.with_extension("sha256").exists() {
        sh(&format!("rm -rf '{0}'; '{1}' {kind} '{0}'", dir.display(), script.display()));
        pack(&dir);
    }
    dir
}

fn pack(dir: &std::path::Path) {
    let dir = dir.display();
    sh(&format!(
        "tar --numeric-owner --xattrs --xattrs-include=security.capability -C '{dir}' -cf '{dir}.tar' .; sum=$(sha256sum <'{dir}.tar'); echo ${{sum%% *}} >'{dir}.sha256'"
    ));
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Default for Image {
    /// busybox, and nginx with its log directory.
    fn default() -> Self {
        let config = json!({"Env": ["PATH=/usr/bin:/bin"], "Cmd": ["sleep", "3600"]});
        Self { layers: vec![shared_layer("base")], config: config.to_string() }
    }
}

impl Image {
    /// Also bindfs and squashfuse, and no fusermount.
    pub fn with_fuse_daemons() -> Self {
        let mut image = Self::default();
        image.layers.push(shared_layer("fuse"));
        image
    }

    /// A FUSE daemon that is not built on libfuse. It takes an engine seconds to load.
    pub fn with_rclone(mut self) -> Self {
        self.layers.push(shared_layer("rclone"));
        self
    }

    pub fn with_s3fs(mut self) -> Self {
        self.layers.push(shared_layer("s3fs"));
        self
    }

    /// Also buildah, fuse-overlayfs, perl, socat, and `vpn`: socat with a file capability.
    pub fn with_supplies(mut self) -> Self {
        self.layers.push(shared_layer("supplies"));
        self
    }

    /// Also what `servers.sh` has packed. `None` if the caller has been reported as skipped.
    pub fn with_servers() -> Option<Self> {
        let (mut image, layer) = (Self::default(), tools().join("servers/layer"));
        if !layer.with_extension("sha256").exists() {
            skip("the layer with Debian's servers is missing");
            return None;
        }
        image.layers.push(layer);
        Some(image)
    }

    /// Adds the layer that `script` makes in an empty directory. A file `.wh.NAME` deletes NAME.
    pub fn with_layer(mut self, script: &str) -> Self {
        let dir = PathBuf::from(format!("/run/node/layers/{:x}", hash(&script)));
        if !dir.exists() {
            sh(&format!("mkdir -p {0}; cd {0}; {script}", dir.display()));
            pack(&dir);
        }
        self.layers.push(dir);
        self
    }

    pub fn with_volume(mut self, path: &str) -> Self {
        let mut config: Value = serde_json::from_str(&self.config).unwrap();
        config["Volumes"][path] = json!({});
        self.config = config.to_string();
        self
    }

    pub fn name(&self) -> String {
        format!("localhost/app:{:x}", hash(self))
    }

    /// Calls `load` with the archive's path, unless `engine` has had this image already.
    pub fn load_once(&self, engine: &str, load: impl FnOnce(&str)) {
        static LOADING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _one_at_a_time = LOADING.lock().unwrap();
        let dir = format!("/run/node/images/{engine}-{:x}", hash(self));
        if std::path::Path::new(&dir).exists() {
            return;
        }
        let digests = self
            .layers
            .iter()
            .map(|layer| format!("sha256:{}", read(layer.with_extension("sha256")).trim()));
        let config = json!({
            "architecture": sh("dpkg --print-architecture"),
            "os": "linux",
            "config": serde_json::from_str::<Value>(&self.config).unwrap(),
            "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(digests)},
        });
        let names: Vec<_> = (0..self.layers.len()).map(|index| format!("{index}.tar")).collect();
        write(format!("{dir}/config.json"), config.to_string());
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [self.name()], "Layers": names}]);
        write(format!("{dir}/manifest.json"), manifest.to_string());
        for (layer, name) in self.layers.iter().zip(&names) {
            std::os::unix::fs::symlink(layer.with_extension("tar"), format!("{dir}/{name}"))
                .unwrap();
        }
        sh(&format!("cd {dir}; tar -chf {dir}.tar *"));
        load(&format!("{dir}.tar"));
        std::fs::remove_file(format!("{dir}.tar")).unwrap();
    }
}
