//! Past a limit the refusal names it, within bounded memory. Below the limits, much input is no trouble.

use std::fmt::Write;

use serde_json::Value;

use super::{Desk, PLAN_KOPS, USER_DATA, base64, gzip, mime};

const EKS: &str = "application/node.eks.aws";

/// With 400 MiB to write to. An allocation beyond that would end it by a signal.
#[track_caller]
fn assert_refused(desk: &Desk, before: &str, command: &str, cause: &str) {
    let ran = desk.shell(&format!("ulimit -d 409600; {before} exec \"$0\" {command}"));
    assert!(
        ran.code == Some(1) && ran.stderr.contains(cause),
        "{command}, {cause}: {:?} {:.600}",
        ran.code,
        ran.stderr
    );
}

fn repeated(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect()
}

#[test]
fn input_without_an_end_is_cut_off() {
    let desk = Desk::new();
    for command in
        ["check @", "userdata eks @", "plan aks.json --facts @", "plan aks.json --facts facts.json --overlay @"]
    {
        assert_refused(&desk, "", &command.replace('@', "/dev/zero"), "limit of 8 MiB");
        assert_refused(
            &desk,
            "rm -f pipe; mkfifo pipe; yes >pipe 2>&- &",
            &command.replace('@', "pipe"),
            "limit of 8 MiB",
        );
    }
    assert_refused(&desk, "", "check - </dev/zero", "limit of 8 MiB");
    assert_refused(&desk, "", "plan pipe --facts facts.json", "not a regular file");
    assert_refused(&desk, "truncate -s 9G huge;", "plan huge --facts facts.json", "limit of 8 MiB");
}

#[test]
fn yaml_is_bounded_in_every_format() {
    let laughs = repeated(12, |n| format!("x{}: &x{} [{}]\n", n + 1, n + 1, format!("*x{n},").repeat(9)));
    let nested = repeated(200, |n| format!("{}x:\n", " ".repeat(n)));
    for (command, name) in [
        (PLAN_KOPS, "nodeupconfig.yaml"),
        ("plan nodeconfig.yaml --facts facts.json", "nodeconfig.yaml"),
        (USER_DATA, "eksctl.yaml"),
    ] {
        let desk = Desk::new();
        let text = desk.read(name);
        for (more, cause) in [
            (format!("x0: &x0 a\n{laughs}"), "limit of 250000 values, with its aliases expanded"),
            (format!("x: &x {}\ny: [{}]", "a".repeat(1 << 16), "*x,".repeat(300)), "limit of 16 MiB"),
            (format!("x: &x a\ny: [{}]", "*x,".repeat(10_001)), "limit of 10000 aliases"),
            (format!("x: {}", "[".repeat(100_000)), "limit of 64 levels"),
            (nested.clone(), "limit of 64 levels"),
            (format!("? {}\n: a", "x".repeat(2000)), "limit of 1024 bytes"),
        ] {
            desk.write(name, format!("{text}{more}"));
            assert_refused(&desk, "", command, cause);
            assert_refused(&desk, "", &format!("check {name}"), cause);
        }
    }
}

#[test]
fn every_other_limit_is_named() {
    let desk = Desk::new();
    let config = desk.read("nodeconfig.yaml");
    let aks = |value: String| desk.edited("aks.json", &[("\"v1\"", &value)]);
    let cel = |text: String| desk.edited("nodeconfig.yaml", &[("max_pods + 2", &format!("'{text}'"))]);
    // Each of the two kinds of nesting is within the library's own limit.
    let dotted = format!("a = {}1{}", format!("{{{}a = ", "a.".repeat(70)).repeat(70), "}".repeat(70));
    let padded = base64(gzip(format!("{config}{}", " ".repeat(3 << 20))));
    let layers = (0..3).fold(config.clone(), |text, _| base64(gzip(text)));
    let cases: [(Vec<u8>, &str); 14] = [
        (gzip(vec![0; 16 << 20]).repeat(8), "over 4 MiB, which is the limit"),
        (mime(&[(EKS, &padded), (EKS, &padded)]).into(), "over 4 MiB, which is the limit"),
        (layers.into(), "limit of 4 layers"),
        (mime(&[(EKS, config.as_str()); 1001]).into(), "limit of 1000 MIME parts"),
        (mime(&[(&format!("{EKS}{}", "\nX: y".repeat(20_000)), &config)]).into(), "limit of 64 KiB"),
        (format!("a = {}", "[".repeat(100_000)).into(), "limit of 64 levels"),
        (format!("[{}a]", "a.".repeat(100_000)).into(), "limit of 64 levels"),
        (dotted.clone().into(), "limit of 64 levels"),
        (config.replace("level = \"warn\"", &dotted).into(), "limit of 64 levels"),
        (format!("a = [{}]", "1,".repeat(1_100_000)).into(), "limit of 1000000 blanks"),
        (aks("[".repeat(100_000)).into(), "limit of 64 levels"),
        (aks(format!("{}{}", "[".repeat(70), "]".repeat(70))).into(), "limit of 64 levels"),
        (cel(format!("{}1{}", "(".repeat(200), ")".repeat(200))).into(), "limit of 32 levels"),
        (cel("1+".repeat(1000)).into(), "limit of 1024 bytes"),
    ];
    for (bytes, cause) in cases {
        desk.write("input", bytes);
        assert_refused(&desk, "", "check input", cause);
    }
}

/// As with nodeadm, only the top level is read, so depth costs nothing.
#[test]
fn a_config_deep_in_nested_mime_is_reported() {
    let desk = Desk::new();
    let (mut nested, config) = (String::new(), desk.read("nodeconfig.yaml"));
    (0..10_000).for_each(|n| write!(nested, "--N{n}\nContent-Type: multipart/mixed; boundary=N{}\n\n", n + 1).unwrap());
    write!(nested, "--N10000\nContent-Type: {EKS}\n\n{config}").unwrap();
    desk.write("input", mime(&[(EKS, &config), ("multipart/mixed; boundary=N0", &nested)]));
    assert_refused(&desk, "", "check input", "inside a nested multipart");
}

#[test]
fn shared_anchors_and_long_comments_are_no_abuse() {
    let desk = Desk::new();
    let hooks = repeated(150, |n| format!("  - {{name: h{n}, manifest: *run}}\n"));
    let hooks =
        format!("Hooks:\n-\n{}  - {{name: h, manifest: &run ExecStart=/bin/true}}\n{hooks}", "  # a\n".repeat(100));
    let verdict = desk.verdict(desk.edited("nodeupconfig.yaml", &[("Hooks:\n", &hooks)]), "");
    assert_eq!(verdict["valid"], true, "{verdict:#}");
}

#[test]
fn ten_times_the_files_and_hooks_make_ten_times_the_plan_and_each_hook_still_follows_each_file() {
    let desk = Desk::new();
    let text = desk.read("nodeupconfig.yaml");
    let needs = |count| {
        let files = repeated(count, |n| format!("- {{path: /srv/many/f{n}, content: a}}\n"));
        let hooks = repeated(count, |n| format!("  - {{name: h{n}, manifest: ExecStart=/bin/true}}\n"));
        let text = text.replace("FileAssets:\n", &format!("FileAssets:\n{files}"));
        desk.write("nodeupconfig.yaml", text.replace("Hooks:\n", &format!("Hooks:\n-\n{hooks}")));
        let plan: Value = serde_json::from_str(&desk.nodeupd(PLAN_KOPS).stdout).unwrap();
        let resources = plan["resources"].as_array().unwrap();
        let needs_of = |id: &Value| resources.iter().find(|it| it["id"] == *id).unwrap()["needs"].as_array().cloned();
        let direct = needs_of(&"unit:h0.service".into()).unwrap();
        let mut reached: Vec<_> = direct.iter().filter_map(needs_of).flatten().chain(direct.clone()).collect();
        reached.retain(|id| id.as_str().unwrap().starts_with("file:/srv/many/"));
        assert_eq!(reached.len(), count);
        resources.iter().filter_map(|it| it["needs"].as_array()).map(Vec::len).sum::<usize>()
    };
    let (few, many) = (needs(50), needs(500));
    assert!(many <= 10 * few, "{few} needs became {many}");
}
