//! `mountwarden/union-paths`, and the warning for any annotation that does nothing.

use mountwarden_policy::Stage;
use serde_json::json;

use crate::fixture::*;

const PATHS: &str = "mountwarden/union-paths";

fn with_empty_dirs(paths: &[&str]) -> Case {
    let bind = |case: Case, path: &&str| case.bind(&empty_dir(&path.replace('/', "-")), path, "rw");
    paths.iter().fold(Case::pod(), bind)
}

/// Each union's path and strategy, and the warnings.
fn outcome(case: &Case, policy: &str) -> (String, String) {
    let decision = case.under(policy);
    let steps = json!(decision.plan).as_array().unwrap().clone();
    let unions = steps.iter().filter(|step| step["action"] == "union");
    let unions = unions.map(|it| format!("{}={}", it["path"], it["strategy"]).replace('"', ""));
    let warnings = decision.warnings.into_iter().map(|it| it.message);
    (Vec::from_iter(unions).join(" "), Vec::from_iter(warnings).join("\n"))
}

#[test]
fn paths_are_a_list_or_a_star_and_a_union_comes_before_those_within_it() {
    let case = with_empty_dirs(&["/var/log", "/var", "/data"]);
    for (paths, unions) in [
        ("*", "/data=auto /var=auto /var/log=auto"),
        (" /var/ ,\n/var/./log,", "/var=auto /var/log=auto"),
        ("/data,/data", "/data=auto /var/log=auto"),
    ] {
        assert_eq!(outcome(&case.clone().annotate(PATHS, paths), ""), (unions.into(), "".into()));
    }
}

#[test]
fn the_strategy_is_the_pods_or_else_the_policys_for_that_path() {
    let case = with_empty_dirs(&["/a", "/b"]).annotate(PATHS, "*");
    let policy = "[[union]]\npath = '/a'\nstrategy = 'seed'";
    assert_eq!(outcome(&case, policy).0, "/a=seed /b=auto");
    let case = case.annotate("mountwarden/union", "overlay");
    assert_eq!(outcome(&case, policy).0, "/a=overlay /b=overlay");
}

#[test]
fn both_a_path_and_a_mount_follow_the_images_links() {
    let link = [("/bundle/rootfs/link".into(), "/real".into())];
    for (named, mounted) in [("/link", "/real"), ("/real", "/link")] {
        let case = with_empty_dirs(&[mounted]).on(|host| host.symlinks = link.clone().into());
        assert_eq!(
            outcome(&case.annotate(PATHS, named), ""),
            (format!("{mounted}=auto"), "".into())
        );
    }
}

#[test]
fn a_strategy_extends_the_list_to_no_other_kind_of_volume() {
    let volume = format!("{POD_DIR}/volumes/kubernetes.io~nfs/shared");
    let case = Case::pod().bind(&volume, "/data", "rw").annotate(PATHS, "*,/data");
    assert_eq!(outcome(&case.annotate("mountwarden/union", "seed"), "").0, "");
}

#[test]
fn no_more_than_32_paths_count() {
    let paths = Vec::from_iter((10..43).map(|number| format!("/{number}")));
    let case = with_empty_dirs(&Vec::from_iter(paths.iter().map(String::as_str)));
    for listed in ["*", &paths.join(",")] {
        let (unions, warnings) = outcome(&case.clone().annotate(PATHS, listed), "");
        assert_eq!((unions.split(' ').count(), unions.contains("/42")), (32, false));
        assert_eq!(warnings, "ignored a part of mountwarden/union-paths: only 32 paths count");
    }
}

#[test]
fn the_admins_switch_leaves_the_policys_own_unions() {
    let case = with_empty_dirs(&["/var/log", "/data"]).annotate(PATHS, "*");
    let (unions, warnings) = outcome(&case, "defaults.union_paths = false");
    assert_eq!(unions, "/var/log=auto");
    assert_eq!(warnings, "ignored mountwarden/union-paths: the policy has union_paths = false");
}

#[test]
fn what_does_nothing_gets_a_warning_with_its_cause() {
    let (policy, case) = (grant("fuse = true"), with_empty_dirs(&["/data"]));
    for (key, value, cause) in [
        ("mountwarden/unionpaths", "*", "the only annotations are"),
        (PATHS, " , ", "it is empty"),
        (PATHS, "data", "is not * or an absolute path"),
        (PATHS, "/data /run", "\"/data /run\" is not where"),
        (PATHS, "/data/below", "is not where a writable emptyDir is mounted"),
        ("mountwarden/union", "seed", "no writable volume is mounted on a union's path"),
        ("mountwarden/fuse", "", "it is empty"),
        ("mountwarden/fuse", "app,sidcar", "no container named \"sidcar\""),
    ] {
        let (unions, warnings) = outcome(&case.clone().annotate(key, value), &policy);
        assert_eq!((unions.as_str(), warnings.lines().count()), ("", 1), "{warnings}");
        assert_contains(&warnings, &[key, cause]);
    }
    assert_contains(&outcome(&Case::pod().annotate(PATHS, "*"), "").1, &["no writable emptyDir"]);
    let observed = outcome(&case.annotate(PATHS, "*"), "defaults.mode = 'observe'");
    assert_contains(&observed.1, &["observe mode"]);
}

#[test]
fn a_container_that_has_started_or_whose_pod_is_elsewhere_is_not_missed() {
    let case = Case::pod().annotate("mountwarden/fuse", "sidecar");
    let started = format!("{POD_DIR}/containers/sidecar");
    for case in [
        case.clone().on(|host| host.directories.push(started.into())),
        case.on(|host| host.stage = Some(Stage::Offline)),
        Case::pod().annotate("mountwarden/union", "off"),
    ] {
        assert_eq!(outcome(&case, "").1, "");
    }
}
