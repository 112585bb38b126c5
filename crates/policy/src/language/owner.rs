//! The names of the Helm chart's files in `policy.d`, which say whose each is.

/// Holds the mode, and the grant for the chart's own pods.
pub const MAIN_FILE: &str = "chart.toml";
/// The name of that grant.
pub const CHARTS_GRANT: &str = "mountwarden-chart";

/// Where a file in `policy.d` comes from.
#[derive(Debug, PartialEq)]
pub enum Owner<'a> {
    Main,
    /// The name under the chart's value `policy`.
    Value(&'a str),
    /// A team's ConfigMap.
    ConfigMap(&'a str),
    Node,
}

impl<'a> Owner<'a> {
    pub fn of(path: &'a str) -> Self {
        let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
        match name.strip_prefix("chart-").and_then(|rest| rest.strip_suffix(".toml")) {
            _ if name == MAIN_FILE => Self::Main,
            None => Self::Node,
            Some(stem) => {
                stem.split_once('@').map_or(Self::Value(stem), |it| Self::ConfigMap(it.0))
            }
        }
    }

    /// The name of the team's ConfigMap, if it is one.
    pub fn team(self) -> Option<&'a str> {
        if let Self::ConfigMap(name) = self { Some(name) } else { None }
    }
}

/// Every key is a policy file, so that none is passed over in silence. No name of a value, a
/// ConfigMap or a key has an `@`, so no two files can get one name.
pub fn file_of_config_map(name: &str, key: &str) -> String {
    format!("chart-{name}@{key}{}", if key.ends_with(".toml") { "" } else { "@.toml" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_name_tells_whose_it_is() {
        let teams = file_of_config_map("team.a", "mesh");
        for (path, owner) in [
            ("/etc/mountwarden/policy.d/chart.toml", Owner::Main),
            ("chart-apps.toml", Owner::Value("apps")),
            (&teams, Owner::ConfigMap("team.a")),
            ("charter.toml", Owner::Node),
            ("chart-apps.toml.bak", Owner::Node),
        ] {
            assert_eq!(Owner::of(path), owner);
        }
    }
}
