//! What the hook is told to do for a container that may start.

use mountwarden_policy::Rule::HostPath;
use serde_json::{Value, json};

use crate::fixture::*;

const LOG: &str = "/var/log/app.log";

fn plan(case: &Case, policy: &str) -> Value {
    json!(case.under(policy).plan)
}

fn logging() -> Case {
    Case::pod().bind(&empty_dir("logs"), "/var/log/", "rw")
}

#[test]
fn a_writable_empty_dir_on_a_union_path_gets_a_union() {
    let union = json!({"action": "union", "path": "/var/log", "strategy": "auto", "volume": empty_dir("logs")});
    assert_eq!(plan(&logging(), ""), json!([union]));
    for case in [
        Case::pod().bind(&empty_dir("logs"), "/var/log", "ro"),
        Case::pod().bind(&empty_dir("logs"), "/var/log/app", "rw"),
        logging().annotate("mountwarden/union", "off"),
        logging().privileged(),
    ] {
        assert_eq!(plan(&case, ""), json!([]));
    }
}

#[test]
fn any_other_volume_gets_a_union_only_by_annotation() {
    let collector = Case::pod().containerd_keys("kube-system").bind("/var/log", "/var/log", "rw");
    assert_eq!(plan(&collector, ""), json!([]));
    assert_eq!(plan(&collector.annotate("mountwarden/union", "seed"), "")[0]["strategy"], "seed");
}

#[test]
fn a_mistyped_annotation_is_ignored_with_a_warning() {
    let case = logging().annotate("mountwarden/union", "overlayfs");
    assert_eq!(plan(&case, "")[0]["strategy"], "auto");
    assert_contains(&case.under("").warnings[0].message, &["overlayfs"]);
}

#[test]
fn a_union_with_a_match_outranks_one_without() {
    let policy = "[[union]]\npath = '/var/log'\nstrategy = 'seed'\n\
                  [[union]]\npath = '/var/log'\nstrategy = 'overlay'\nmatch.namespace = 'shop'";
    assert_eq!(plan(&logging(), policy)[0]["strategy"], "overlay");
    assert_eq!(plan(&logging().containerd_keys("bank"), policy)[0]["strategy"], "seed");
}

#[test]
fn collect_serves_a_container_with_no_volume_in_a_directory_that_it_cannot_choose() {
    let policy = "[[union]]\npath = '/var/log'\ncollect = true";
    assert_eq!(plan(&Case::pod(), policy)[0]["directory"], "shop_web-1_uid-1/app");
    assert_eq!(plan(&logging(), policy)[0]["action"], "union");
    let climbing = Case::pod().annotate("io.kubernetes.cri.container-name", "../x");
    assert_eq!(plan(&climbing, policy)[0]["directory"], "shop_web-1_uid-1/%2E.%2Fx");
}

#[test]
fn audit_mode_supplies_no_fuse_without_its_grant() {
    let case = Case::pod().annotate("mountwarden/fuse", "app");
    assert_eq!(plan(&case, &grant("fuse = true")), json!([{"action": "fuse"}]));
    assert_eq!(plan(&case, &grant("mode = 'audit'")), json!([]));
}

#[test]
fn make_writable_allows_the_bind_and_opens_only_a_writable_one() {
    let policy = grant("make_writable = '/var/log/*.log'");
    let with = |source, options| Case::pod().bind(source, "/log", options);
    assert_eq!(plan(&with(LOG, "rw"), &policy), json!([{"action": "make-writable", "path": LOG}]));
    with(LOG, "ro").passes(&policy);
    assert_eq!(plan(&with(LOG, "ro"), &policy), json!([]));
    with("/var/log/app.log/below", "rw").breaks(&policy, &[HostPath]);
}

#[test]
fn an_unfit_log_is_never_opened_and_is_refused_unless_another_grant_allows_the_bind() {
    let binding = Case::pod().bind(LOG, "/log", "rw");
    let link = [(LOG.into(), "/var/log/wtmp".into())];
    for (case, cause) in [
        (binding.clone().on(|host| host.directories.push(LOG.into())), "is a directory"),
        (binding.on(|host| host.symlinks = link.into()), "is a symlink"),
    ] {
        let listed = grant(&format!("make_writable = '{LOG}'"));
        assert_contains(&case.reason(&listed), &["[host-path]", LOG, cause]);

        let covered = format!("{listed}host_paths = {{ path = '/var/log', write = true }}");
        case.passes(&covered);
        assert_eq!(plan(&case, &covered), json!([]));
        assert_contains(&case.under(&covered).warnings[0].message, &[LOG, cause]);
    }
}

#[test]
fn make_writable_on_a_host_path_implies_write_and_opens_only_a_writable_bind_beneath_it() {
    let policy = grant(
        "host_paths = [{ path = '/srv/{namespace}', make_writable = true }, { path = '/opt', write = true }]",
    );
    let with = |source, options| Case::pod().bind(source, "/data", options);
    for path in ["/srv/shop", "/srv/shop/below"] {
        let step = json!({"action": "make-writable", "path": path});
        assert_eq!(plan(&with(path, "rw"), &policy), json!([step]));
    }
    for case in [with("/srv/shop", "ro"), with("/opt", "rw")] {
        case.passes(&policy);
        assert_eq!(plan(&case, &policy), json!([]));
    }
    let link = [("/srv/shop/link".into(), "/etc".into())];
    for case in
        [with("/srv/bank", "rw"), with("/srv/shop/link", "rw").on(|it| it.symlinks = link.into())]
    {
        case.breaks(&policy, &[HostPath]);
        assert_eq!(plan(&case, &format!("{policy}mode = 'audit'")), json!([]));
    }
}
