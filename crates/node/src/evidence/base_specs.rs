//! What containerd's `base_runtime_spec` files give to every container.
//!
//! A pod chooses its own handler, so the base spec of any handler counts for all.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use mountwarden_policy::spec::{Linux, Mount, parse_json};
use mountwarden_policy::{Declared, DeclaredDevice, Settings, clean, quoted};
use mountwarden_sources::imports;
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

const CONFIG: &str = "containerd's config";

#[derive(Deserialize)]
struct BaseSpec {
    mounts: Option<Vec<Mount>>,
    linux: Option<Linux>,
}

#[derive(Default)]
struct Config {
    imports: Vec<PathBuf>,
    base_specs: Vec<PathBuf>,
}

pub fn add(declared: &mut Declared, settings: &Settings) {
    for path in named_in(&settings.containerd_configs, &mut declared.unread) {
        let parse = |json: &[u8]| Ok(parse_json::<BaseSpec>(json)?);
        let Some(spec) = super::read("the base spec", &path, &mut declared.unread, parse) else {
            continue;
        };
        declared.mounts.extend(spec.mounts.into_iter().flatten());
        let linux = spec.linux.unwrap_or_default();
        declared.interfaces.extend(linux.net_devices.into_keys());
        let devices = linux.devices.into_iter();
        declared.devices.extend(
            devices.map(|device| DeclaredDevice { host_path: device.path, access: String::new() }),
        );
    }
}

/// The base specs that these configs and their imports name.
fn named_in(configs: &[PathBuf], unread: &mut Vec<String>) -> BTreeSet<PathBuf> {
    let (mut pending, mut seen, mut base_specs) =
        (configs.to_vec(), BTreeSet::new(), BTreeSet::new());
    while let Some(pattern) = pending.pop() {
        let paths = imports::expand(&pattern, &mut |dir| super::list(CONFIG, dir, unread));
        unread
            .extend(paths.as_ref().err().map(|it| format!("{CONFIG} {}: {it}", quoted(&pattern))));
        for path in paths.into_iter().flatten().filter(|path| seen.insert(path.clone())) {
            let config = super::read(CONFIG, &path, unread, parse).unwrap_or_default();
            pending.extend(config.imports.iter().map(|import| clean(path.with_file_name(import))));
            base_specs.extend(config.base_specs.into_iter().filter(|path| path.is_absolute()));
        }
    }
    base_specs
}

fn parse(bytes: &[u8]) -> Result<Config> {
    // The error's own text would quote the file, which can hold a registry's password.
    let table = DeTable::parse(str::from_utf8(bytes)?).map_err(|_| anyhow!("it is not TOML"))?;
    let mut config = Config::default();
    let imports = table.get_ref().get("imports").and_then(|list| list.get_ref().as_array());
    let imports = imports.into_iter().flatten().filter_map(|path| path.get_ref().as_str());
    config.imports.extend(imports.map(PathBuf::from));
    find_base_specs(table.get_ref(), &mut config.base_specs);
    Ok(config)
}

/// The tables above the key differ between the versions of the config.
fn find_base_specs(table: &DeTable, found: &mut Vec<PathBuf>) {
    for (key, value) in table {
        match value.get_ref() {
            DeValue::Table(inner) => find_base_specs(inner, found),
            DeValue::String(path) if key.get_ref() == "base_runtime_spec" => {
                found.push(path.as_ref().into());
            }
            _ => {}
        }
    }
}
