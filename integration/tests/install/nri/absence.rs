//! An engine starts containers unjudged while its plugin is away, so it must seldom be.

use rustix::process::Signal;

use super::*;

#[test]
fn it_connects_again_after_a_restart_of_an_engine_whose_pods_it_has_refused() {
    on_nri_node("", |node, engine| {
        let _plugin = guard_by_plugin(node);
        let exporter = engine.pod(Pod { host_network: true, ..pod("exporter") });
        for restarts in 1..=2 {
            for _ in 0..3 {
                assert_contains(
                    &exporter.try_create(&Container::default()).unwrap_err(),
                    &["refused"],
                );
            }
            restart_containerd();
            eventually("it is back", || {
                metric("nri_connections_total") == (restarts + 1).to_string()
            });
        }
        assert_contains(&exporter.try_create(&Container::default()).unwrap_err(), &["refused"]);
    });
}

#[test]
fn what_started_meanwhile_is_reported_once_and_left_running() {
    on_nri_node("", |node, engine| {
        let (journal, plugin) = (Journal::start(node), guard_by_plugin(node));
        let [seen, intruder, plain] =
            ["seen", "intruder", "plain"].map(|name| engine.pod(pod(name)));
        seen.start(&Container::default());
        drop(plugin);
        assert_eq!(metric("nri_connected"), "0");
        assert_contains(&try_mountwarden("doctor").stdout, &["FAIL", "plugin does not run"]);
        let running = intruder.start(&with_net_admin());
        // It has no hook, and does not run yet when the plugin first looks.
        let late = plain.try_create(&Container::default()).unwrap();

        let plugin = start_plugin();
        journal.expect(&["tenant/intruder", "started without the NRI plugin", "[capabilities]"]);
        late.try_start().unwrap();
        journal.expect(&["tenant/plain", "It breaks no rule"]);
        assert_contains(&mountwarden("policy suggest --journal"), &["NET_ADMIN"]);
        assert_eq!(metric(r#"unguarded{engine="containerd",kind="pod"}"#), "2");

        drop(plugin);
        let _plugin = start_plugin();
        mountwarden("nri --report-missed");
        for violates in [true, false] {
            assert_eq!(metric(&format!("missed_starts_total{{violates=\"{violates}\"}}")), "1");
        }
        assert_eq!(running.exit_code(), None);
    });
}

#[test]
fn it_answers_a_hundred_starts_at_once_beside_a_hung_volume() {
    on_nri_node("", |node, engine| {
        let _plugin = guard_by_plugin(node);
        let (web, stuck) = (engine.pod(pod("web")), engine.pod(pod("stuck")));
        write("/srv/storage/file", "");
        let driver = Driver::mount("/srv/storage", &stuck.csi_path("pv"));
        let on_volume = Container::default().with(mount(&stuck.csi_path("pv"), "/csi"));
        web.try_create(&Container::default()).unwrap();
        driver.hang();
        std::thread::scope(|scope| {
            scope.spawn(|| stuck.try_create(&on_volume));
            let start = |index: usize| {
                let container =
                    if index.is_multiple_of(4) { with_host_path() } else { Container::default() };
                (index, web.try_start(&container.running("true")))
            };
            let starts = Vec::from_iter((0..100).map(|index| scope.spawn(move || start(index))));
            let outcomes = Vec::from_iter(starts.into_iter().map(|it| it.join().unwrap()));
            drop(driver);
            for (index, outcome) in outcomes {
                match outcome {
                    Ok(_) => assert_ne!(index % 4, 0, "it started unjudged"),
                    Err(reason) => {
                        assert!(index % 4 == 0 && reason.contains("[host-path]"), "{reason}")
                    }
                }
            }
        });
        assert_eq!([metric("nri_connected"), metric("nri_connections_total")], ["1", "1"]);
    });
}

#[test]
fn a_judgement_that_hangs_or_crashes_is_left_to_the_hook() {
    on_nri_node("", |node, engine| {
        let _plugin = guard_by_plugin(node);
        let (web, hook) = (engine.pod(pod("web")), format!("{BIN}/mountwarden-hook"));

        sh("mkdir /srv/storage /etc/mountwarden/policy.d");
        let driver = Driver::mount("/srv/storage", "/etc/mountwarden/policy.d");
        driver.hang();
        let past_a_hang = web.try_create(&with_host_path()).unwrap();
        driver.crash_and_unmount();

        sh(&format!(
            "mv {hook} /srv/hook; printf '#!/bin/sh\nkill -ABRT $$' >{hook}; chmod +x {hook}"
        ));
        let past_a_crash = web.try_create(&with_host_path()).unwrap();
        sh(&format!("mv /srv/hook {hook}"));

        for created in [past_a_hang, past_a_crash] {
            assert_contains(&created.try_start().unwrap_err(), &["[host-path]"]);
        }
        assert_eq!(metric("nri_connections_total"), "1");
    });
}

#[test]
fn a_tenants_large_environments_and_annotations_do_not_keep_it_away() {
    on_nri_node("", |node, engine| {
        let value = |kib: usize| "x".repeat(kib << 10);
        let web = engine.pod(pod("web").annotated("mountwarden/padding", value(250).leak()));
        let env = (0..5).map(|index| (format!("V{index}"), value(60))).collect();
        let large = Container { env, ..Container::default() };
        // Together, they are past the 4 MiB of one message.
        for pod in ["a", "b", "c", "d"].map(|name| engine.pod(pod(name))) {
            (0..4).for_each(|_| drop(pod.try_create(&large).unwrap()));
        }

        let _plugin = guard_by_plugin(node);
        assert!(web.start(&large).names_hook());
        let past = engine.pod(pod("past").annotated("mountwarden/padding", value(600).leak()));
        assert_contains(&past.try_create(&Container::default()).unwrap_err(), &["past the limit"]);
        assert_eq!(metric("nri_connections_total"), "1");
    });
}

#[test]
fn a_second_plugin_stands_by_and_one_that_was_dropped_comes_back() {
    on_nri_node("", |node, engine| {
        let (first, second) = (guard_by_plugin(node), start_plugin());
        let web = engine.pod(pod("web"));
        let spec = web.start(&Container::default()).spec();
        assert_eq!(spec["hooks"]["createRuntime"].as_array().unwrap().len(), 1);
        drop(first);
        eventually("the second has taken over", || metric("nri_connections_total") == "2");

        second.signal(Signal::STOP);
        assert!(!web.try_create(&with_host_path()).unwrap().names_hook());
        second.signal(Signal::CONT);
        eventually("it is back", || metric("nri_connections_total") == "3");
        assert_contains(&web.try_create(&with_host_path()).unwrap_err(), &["[host-path]"]);
    });
}
