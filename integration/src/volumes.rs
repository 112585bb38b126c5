//! A pod's volumes, made where a kubelet makes them.

use std::fmt::Display;

use crate::shell::sh;

pub fn empty_dir(pod_dir: &str, name: &str) -> String {
    make(format!("{pod_dir}/volumes/kubernetes.io~empty-dir/{name}"))
}

/// The path at which a CSI driver is asked to mount.
pub fn csi_path(pod_dir: &str, name: &str) -> String {
    make(format!("{pod_dir}/volumes/kubernetes.io~csi/{name}/mount"))
}

/// Binds `path` in `volume` as the kubelet does, for the pod's mount number `index`.
pub fn sub_path(pod_dir: &str, volume: &str, path: &str, index: impl Display) -> String {
    let name = volume.trim_end_matches("/mount").rsplit('/').next().unwrap();
    let parent = format!("{pod_dir}/volume-subpaths/{name}/app");
    let (source, target) = (format!("{volume}/{path}"), format!("{parent}/{index}"));
    sh(&format!(
        "[ -e {source} ] || mkdir -p -m 777 {source}; mkdir -p {parent}
         if [ -d {source} ]; then mkdir {target}; else touch {target}; fi; mount --bind {source} {target}"
    ));
    target
}

fn make(dir: String) -> String {
    sh(&format!("mkdir -p {dir}; chmod 777 {dir}"));
    dir
}
