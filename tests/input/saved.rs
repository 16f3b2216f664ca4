//! A file gives the same result however it was saved, or a message that names the cause.

use nodeupd::digest::Digest;

use super::{Desk, PLAN_KOPS, USER_DATA, base64, gzip};

/// Each command, and the file of it that is saved in other ways.
const WAYS_IN: [(&str, &str); 12] = [
    (PLAN_KOPS, "boot.yaml"),
    (PLAN_KOPS, "nodeupconfig.yaml"),
    (PLAN_KOPS, "facts.json"),
    ("plan kops-user-data.txt --node-config nodeupconfig.yaml --facts facts.json -o json", "kops-user-data.txt"),
    ("plan nodeconfig.yaml --facts facts.json -o json", "nodeconfig.yaml"),
    ("plan eks-user-data.txt --facts facts.json -o json", "eks-user-data.txt"),
    ("plan aks.json --facts facts.json -o json", "aks.json"),
    ("plan node.toml --facts facts.json -o json", "node.toml"),
    ("check node.toml", "node.toml"),
    ("check eksctl.yaml", "eksctl.yaml"),
    (USER_DATA, "eksctl.yaml"),
    (USER_DATA, "cluster.json"),
];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn forms(text: &str) -> [(&str, Vec<u8>); 9] {
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    [
        ("with a byte-order mark", format!("\u{feff}{text}").into()),
        ("with CRLF", text.replace('\n', "\r\n").into()),
        ("with blank lines at its end", format!("{text}\n  \n\t\n").into()),
        ("as PowerShell saves it", utf16(&windows, u16::to_le_bytes)),
        ("as big-endian UTF-16", utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
        ("as UTF-16 without a mark", utf16(text, u16::to_le_bytes)),
        ("as wrapped base64", base64(text).into()),
        ("as indented base64 of Windows text", base64(&windows).replace('\n', "\r\n  ").into()),
        ("packed, and then saved by PowerShell", utf16(&format!("\u{feff}{}", base64(gzip(text))), u16::to_le_bytes)),
    ]
}

#[test]
fn the_result_is_that_of_the_clean_file() {
    for (command, name) in WAYS_IN {
        let desk = Desk::new();
        let (text, clean) = (desk.read(name), desk.nodeupd(command));
        assert_eq!(clean.code, Some(0), "{command}: {}", clean.stderr);
        for (form, bytes) in forms(&text) {
            desk.write(name, bytes);
            let ran = desk.nodeupd(command);
            assert!((&ran.stdout, &ran.stderr) == (&clean.stdout, &clean.stderr), "{name} {form}: {}", ran.stderr);
        }
    }
}

#[test]
fn text_in_any_script_arrives_as_it_was_written() {
    let plan = Desk::new().nodeupd("plan node.toml --facts facts.json").stdout;
    assert!(plan.contains("+Grüße, привет, 你好, مرحبا 🙂\n"), "{plan}");
}

#[test]
fn another_encoding_is_named() {
    for (command, name) in WAYS_IN.into_iter().filter(|(_, name)| !name.ends_with(".txt")) {
        let desk = Desk::new();
        let text = desk.read(name);
        let (first, rest) = text.split_once('\n').unwrap();
        let utf32 = format!("\u{feff}{text}").chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
        let cut = [utf16(&text, u16::to_le_bytes), vec![b'a']].concat();
        let latin1 = [first.as_bytes(), b"\n# Gr\xfc\xdfe\n", rest.as_bytes()].concat();
        for (bytes, cause) in [(latin1, "line 2: not UTF-8"), (utf32, "UTF-32"), (cut, "damaged UTF-16")] {
            desk.write(name, bytes);
            let ran = desk.nodeupd(command);
            assert!(ran.code == Some(1) && ran.stderr.contains(name) && ran.stderr.contains(cause), "{}", ran.stderr);
        }
    }
}

#[test]
fn a_no_break_space_that_breaks_the_syntax_is_named() {
    let desk = Desk::new();
    for (sample, key) in [("node.toml", "token ="), ("nodeconfig.yaml", "kind:"), ("nodeupconfig.yaml", "ClusterName:")]
    {
        let verdict = desk.verdict(desk.edited(sample, &[(&format!("{key} "), &format!("{key}\u{a0}"))]), "");
        assert!(verdict["problems"].to_string().contains("has a no-break space"), "{verdict:#}");
    }
}

#[test]
fn the_pin_is_over_the_bytes_as_they_are() {
    let desk = Desk::new();
    let (boot, text) = (desk.read("boot.yaml"), desk.read("nodeupconfig.yaml"));
    let plan_pinned_to = |bytes: &[u8]| {
        desk.write("boot.yaml", format!("{boot}NodeupConfigHash: {}", base64(Digest::of(bytes).as_bytes())));
        desk.nodeupd(PLAN_KOPS)
    };
    for (form, bytes) in forms(&text) {
        desk.write("nodeupconfig.yaml", &bytes);
        assert_eq!(plan_pinned_to(&bytes).stderr, "", "{form}");
        let refusal = plan_pinned_to(text.as_bytes()).stderr;
        assert!(refusal.contains("config-hash-mismatch") && refusal.contains("saved again"), "{form}: {refusal}");
    }
}
