//! `mountwarden/sysctls`. A node shares this machine's limits, so here a plain file stands on each
//! that a pod asks for. `tests/cluster/supplies.rs` raises the real one, in a guest.

use mountwarden_integration::*;

const KEY: &str = "mountwarden/sysctls";
const LIMIT: &str = "/proc/sys/vm/max_map_count";

fn cover_limit(value: &str) {
    write("/run/node/limit", value);
    sh(&format!("mount --bind /run/node/limit {LIMIT}"));
}

#[test]
fn a_pod_gets_them_in_its_own_namespaces_and_the_node_keeps_its_own() {
    on_node(|node| {
        let journal = Journal::start(node);
        let show =
            "cd /proc/sys; cat net/core/somaxconn kernel/msgmax net/ipv4/ip_local_port_range";
        let before = sh(show);
        let asked =
            "net.core.somaxconn=777, kernel/msgmax = 9000,net.ipv4.ip_local_port_range=2000 3000";
        for (way, is_mapped) in Way::EACH.into_iter().zip([false, true, true, false]) {
            let mut app = Bundle::new(node, way);
            if is_mapped {
                app.in_user_namespace();
            }
            app.as_user(1001).annotate(KEY, asked);
            node.grant("mode = 'audit'\nsysctls = 'kernel.msg*'");
            assert_eq!(app.run(show).unwrap(), "4096\n9000\n2000\t3000", "{way:?}");
            node.grant("sysctls = 'kernel.msg*'");
            app.run(show).unwrap_err();
            node.grant("sysctls = ['kernel.msg*', 'net.core.somaxconn']");
            assert_eq!(app.run(show).unwrap(), "777\n9000\n2000\t3000", "{way:?}");
        }
        assert_eq!(sh(show), before);
        journal.expect(&["[sysctls]", "\"net.core.somaxconn\" by mountwarden/sysctls"]);
        journal.expect(&["its pod's net.core.somaxconn was set to \"777\""]);
    });
}

#[test]
fn none_is_set_in_a_namespace_that_the_pod_shares_with_the_node_whatever_the_grant() {
    on_node(|node| {
        let (engine, journal) = (Containerd::start(node), Journal::start(node));
        let before = read("/proc/sys/net/core/somaxconn");
        let pod = Pod { host_network: true, ..Pod::via(Way::ShimRunc) };
        let pod = pod.annotated(KEY, "net.core.somaxconn=777");
        node.grant("sysctls = '*'\nhost_namespaces = 'network'");
        let refusal = engine.admits(pod.clone(), &Container::default()).unwrap_err();
        assert_contains(&refusal, &["[sysctls]", "which it shares with the host"]);
        node.grant("profile = 'privileged'");
        engine.admits(pod, &Container::default()).unwrap();
        journal.expect(&["ignored mountwarden/sysctls", "which it shares with the host"]);
        assert_eq!(read("/proc/sys/net/core/somaxconn"), before);
    });
}

#[test]
fn a_name_or_a_value_that_the_kernel_does_not_take_refuses_the_container() {
    on_node(|node| {
        node.grant("sysctls = 'net.*'");
        for (asked, cause) in [
            ("net.core.somaxcon=1", "offers a pod no such sysctl"),
            ("net.core.somaxconn=many", "does not take that value"),
        ] {
            let refusal = Bundle::new(node, Way::ShimRunc).annotate(KEY, asked).run("true");
            assert_contains(&refusal.unwrap_err(), &["cannot set net.core.somaxcon", cause]);
        }
    });
}

#[test]
fn of_two_pods_that_raise_a_limit_at_once_the_higher_value_stays_and_each_raise_is_logged() {
    on_node(|node| {
        let journal = Journal::start(node);
        cover_limit("100000");
        node.grant("node_sysctls = { 'vm.max_map_count' = 300000 }");
        let asking = |value: u32| {
            let mut app = Bundle::new(node, Way::ShimRunc);
            app.annotate(KEY, &format!("vm.max_map_count={value}")).save("true");
            app
        };
        assert_contains(&asking(300_001).run("true").unwrap_err(), &["at most 300000"]);

        let (low, mut high) = (asking(200_000), asking(300_000));
        std::thread::scope(|scope| {
            // The lower one has read the limit, and is slow to write it.
            let slowly = format!(
                "strace -f -o /run/node/calls -P {LIMIT} -e inject=write:delay_enter=2000000 \
                 {} run --bundle {} {}",
                Way::ShimRunc.program(),
                low.dir,
                low.id
            );
            scope.spawn(move || sh(&slowly));
            eventually("it has read", || try_sh("grep O_WRONLY /run/node/calls").is_ok());
            high.run("true").unwrap();
        });
        asking(250_000).run("true").unwrap();
        assert_eq!(read(LIMIT), "300000");
        let raises = journal.messages("MESSAGE_ID=71b4e9d3a6c24f05b8d7205e9c3fa164");
        let raises = Vec::from_iter(raises.iter().map(|it| it.split_once("raised ").unwrap().1));
        assert_eq!(raises, ["from 100000 to 200000", "from 200000 to 300000"]);
    });
}
