//! The forms that manifests come in, their limits, and the forms of the results.

use std::process::Command;

use serde_json::json;

use crate::desk::*;
use crate::objects::*;

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: app
    image: nginx
    securityContext:
      privileged: true
";
const SERVICE: &str = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n";

#[test]
fn each_form_gives_the_same_finding_at_its_own_line() {
    let utf_16 = format!("\u{feff}{POD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let indented = POD.replace('\n', "\n  ");
    let untyped = indented.replace("kind: Pod", "");
    let json = pod(privileged());
    let desk = Desk::new();
    for (content, line) in [
        (POD.as_bytes().to_vec(), 10),
        (utf_16, 10),
        (format!("\u{feff}{}", POD.replace('\n', "\r\n")).into(), 10),
        (format!("# a\n---\n---\n{SERVICE}---\n\u{feff}{POD}...\n").into(), 17),
        (format!("apiVersion: v1\nitems:\n- {indented}\nkind: List").into(), 12),
        (format!("kind: PodList\nitems:\n- {untyped}").into(), 12),
        (POD.replace("true", "Yes").into(), 10),
        (
            format!("base: &a {{privileged: on}}\n{}", POD.replace("privileged: true", "<<: *a"))
                .into(),
            1,
        ),
        (format!("{}\n{json}", object("v1", "Service", "web", json!({}))).into(), 2),
        (format!("{json:#}").replace("  ", "\t").into(), 14),
    ] {
        std::fs::write(desk.path("input"), &content).unwrap();
        let results = desk.check("--json input", 1).json();
        let found = Vec::from_iter(results.iter().map(|it| &it["violations"][0]["line"]));
        assert_eq!(found, [line], "{}", String::from_utf8_lossy(&content));
    }
}

#[test]
fn a_finding_has_its_file_line_container_field_and_grant() {
    let desk = Desk::new();
    desk.write("app/deep/pod.yml", format!("{SERVICE}---\n{POD}"));
    desk.write("app/config.json", json!({"port": 80}));
    desk.write("app/.git/broken.yaml", "{");
    desk.write("app/README.md", "{");
    let parts = [
        "deny  app/deep/pod.yml:5: Pod \"default/web\"",
        "[privileged] it is privileged: ask only for",
        "at app/deep/pod.yml:14: container \"app\", spec.containers[0].securityContext.privileged",
        "grant: privileged = true, with match = { namespace = \"default\", pod = \"web\"",
    ];
    assert_contains(&desk.check("app", 1).stdout, &parts);
}

#[test]
fn standard_input_is_read_and_an_empty_one_is_no_success() {
    let desk = Desk::new();
    desk.write("pod.yaml", POD);
    let mut check = Command::new(env!("CARGO_BIN_EXE_mountwarden"));
    check.args(["check", "--policy"]).arg(desk.path("etc")).arg("-");
    let piped = check.stdin(std::fs::File::open(desk.path("pod.yaml")).unwrap()).output().unwrap();
    assert_eq!(piped.status.code(), Some(1));
    assert_contains(&desk.check("pod.yaml -", 2).stderr, &["standard input holds no workload"]);
}

#[test]
fn other_kinds_are_skipped_and_one_that_seems_to_hold_a_pod_is_named() {
    let desk = Desk::new();
    desk.write("service.yaml", SERVICE);
    desk.write(
        "job.json",
        with(workload("Job", "train", privileged()), "apiVersion", json!("batches/v1")),
    );
    desk.write("pod.json", pod(ordinary()));
    assert_contains(&desk.check("service.yaml", 2).stderr, &["holds no workload"]);
    let stderr = desk.check("service.yaml job.json pod.json", 0).stderr;
    assert_contains(&stderr, &["service.yaml", "job.json:1: \"train\" seems to hold a pod"]);
}

#[test]
fn what_kubectl_would_refuse_gets_its_line_and_cause() {
    let desk = Desk::new();
    for (from, to, line, cause) in [
        ("nginx", "{{ .Values.image }}", 8, "not rendered"),
        ("nginx", "\"{{ .Values.image }}\"", 8, "not rendered"),
        ("spec:", "{{- if .Values.on }}\nspec:", 5, "not rendered"),
        ("apiVersion", "{{- if .Values.on }}\napiVersion", 1, "not rendered"),
        ("    image", "\timage", 8, "tab"),
        ("true", "*nowhere", 10, "anchor"),
        ("true", "'true'", 10, "expected true or false"),
        ("privileged", "Privileged", 10, "did you mean privileged"),
        ("privileged", "!!binary cHJpdmlsZWdlZA==", 10, "a key must be text"),
        ("  name: web", "  annotations: {mountwarden/union: off}\n  name: web", 4, "in quotes"),
        ("web", "\"\\0\"", 4, "a NUL"),
        ("containers", "initContainers", 5, "there are none"),
    ] {
        desk.write("pod.yaml", POD.replace(from, to));
        let finished = desk.check("pod.yaml", 2);
        assert_contains(&finished.stderr, &[&format!("pod.yaml:{line}: "), cause]);
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let desk = Desk::new();
    let laughs = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let nested = |depth| format!("a: {}{}\n", "[".repeat(depth), "]".repeat(depth));
    let keys = String::from_iter((1000..2000).map(|key| format!("k{key}: a,")));
    let containers = |count| POD.to_owned() + &"  - name: a\n".repeat(count);
    for within in [nested(199) + POD, containers(999)] {
        desk.write("pod.yaml", within);
        desk.check("pod.yaml", 1);
    }
    for (content, limit) in [
        (format!("a0: &a0 ha\n{}", String::from_iter(laughs)), "limit of 64 MiB"),
        (nested(200), "200 levels"),
        (nested(150).replace(": ", ": &a ") + &nested(150).replace("[]", "[*a]"), "200 levels"),
        ("a: &a [*a]".into(), "its own anchor"),
        (format!("a: &a {{{keys}}}\nb: [{}]", "{<<: *a},".repeat(1000)), "2000000 values"),
        (containers(1000), "1000 containers"),
    ] {
        desk.write("pod.yaml", content);
        assert_contains(&desk.check("pod.yaml", 2).stderr, &[limit]);
    }
    std::fs::File::create(desk.path("pod.yaml")).unwrap().set_len((2 << 30) + 1).unwrap();
    assert_contains(&desk.check("pod.yaml", 2).stderr, &["limit of 2 GiB"]);
}

#[test]
fn a_tenants_text_stays_text_in_each_format_and_variables_stay_out() {
    let hostile = "a\x1b[2J\n\u{202e}{0}[click](https://a.test)";
    let mut spec = with_volume(json!({"hostPath": {"path": hostile}}), json!({"mountPath": "/a"}));
    spec["containers"][0]["name"] = json!(hostile);
    spec["containers"][0]["env"] = json!([{"name": "TOKEN", "value": "hunter2"}]);
    let desk = Desk::new();
    desk.write("a#.json", workload("Pod", hostile, spec));
    for format in ["text", "json", "sarif"] {
        let text = desk.check(&format!("--format {format} a#.json"), 1).stdout;
        assert!(text.chars().all(|c| matches!(c, '\n' | ' '..='~')), "{text:?}");
        assert!(!text.contains("hunter2"), "{text}");
    }
    let run = &desk.check("--format sarif a#.json missing.yaml", 2).json()[0]["runs"][0];
    let result = &run["results"][0];
    assert_eq!([&result["ruleId"], &result["level"]], ["host-path", "error"]);
    let place = json!({"artifactLocation": {"uri": "a%23.json"}, "region": {"startLine": 1}});
    assert_eq!(result["locations"][0]["physicalLocation"], place);
    let message = result["message"]["text"].as_str().unwrap();
    assert!(message.contains(r"{{0}}\[click\] (") && !message.contains("]("), "{message}");
    assert_eq!(run["invocations"][0]["executionSuccessful"], false);
}
