//! Errors, the schema, the manual, and how files add up.

use nodeupd::plan::{Kind, Plan};
use serde_json::Value;

use super::{MARKER, cluster, file, in_repository, nodeupd, snapshot, text};

/// Each file's mistake is on its last line. `@` stands for a secret.
const MISTAKES: &[(&str, &str)] = &[
    ("[daemon]\npol_seconds = 1", "daemon.pol_seconds: unknown key; did you mean poll_seconds?"),
    ("[daemon]\nreportOnly = true", "did you mean report_only?"),
    ("\n[[files]]", "did you mean file?"),
    ("[[file]]\npath = '/a'\ncontent = ''\n[[file]]\npath = '/b'\ncontents = '@'", "file[1].contents: unknown key"),
    ("[kubelet]\nlabels = {}", "did you mean node.labels?"),
    ("[kubelet]\nmax_pods = 1", "did you mean kubelet.config.maxPods?"),
    ("[kubelet.config]\nmaxPod = 1", "did you mean maxPods?"),
    ("[system]\nnonsense = 1", "expected one of modules, packages"),
    ("\n[file]", "write [[file]]"),
    ("\n[[kubelet]]", "write [kubelet]"),
    ("[daemon]\nkeep_revisions = 1", "at least 2"),
    ("[daemon]\ndrift = 'never'", "expected \"repair\" or \"report\""),
    ("[daemon]\nspread_seconds = 'a, expected b'", "expected a whole number"),
    ("[daemon]\nsource = '/${fact.zone}'", "facts cannot be used"),
    ("[cluster]\ntoken = '@'", "expected a bootstrap token"),
    ("[cluster]\ntoken = \"@", ""),
    ("[cluster]\ntoken = @.0123456789abcdef", ""),
    ("[cluster]\nserver = 'https://me:@@host'", "without a login"),
    ("[cluster]\nserver = 'http://host'", "https://"),
    ("[cluster]\nca = '@'", "expected certificates"),
    ("[node.labels]\n'node-role.kubernetes.io/a' = ''", "may not set"),
    ("[node.labels]\nversion = 1.30", "expected text"),
    ("[node.labels]\na = '${fact.zon}'", "did you mean ${fact.zone}?"),
    ("[node]\ntaints = [\n'a:NoSchedule',\n'b']", "node.taints[1]"),
    ("[kubelet]\nflags = ['--v 2']", "--name=value"),
    ("[sysctl]\nnet.a = \"1\\nkernel.b = 2\"", "sysctl.\"net.a\": expected"),
    ("[sysctl]\n'a=b' = 1", "kernel setting"),
    ("[system]\npackages = ['--purge']", "one word"),
    ("[[file]]\ncontent = ''\npath = 'a/b'", "absolute path"),
    ("[[file]]\npath = '/a'\ncontent = ''\nmode = 644", "expected text in quotes"),
    ("[[file]]\npath = '/a'\ncontent = ''\nmode = '0999'", "octal"),
    ("\nfile = [{ path = '/a' }]", "one of content, base64 and url"),
    ("\nfile = [{ path = '/a', url = 'https://@/a' }]", "sha256"),
    ("[[file]]\npath = '/a'\ncontent = ''\n[[file]]\ncontent = ''\npath = '//a'", "an earlier entry"),
    ("[assets]\nrunc = { url = 'https://me:@@host/runc' }", "sha256 is missing"),
    ("\nunit = [{ name = 'kubelet', state = 'stopped' }]", "nodeupd decides"),
    ("\nmount = [{ path = '/a', source = '/dev/sdb' }]", "filesystem is missing"),
    ("\nhook = [{ name = '../a', run = '@' }]", "hook[0].name"),
    ("[containerd.mirrors]\n'..' = ['https://a']", "not the name of a registry"),
];

#[test]
fn a_mistake_is_named_by_line_and_key_without_a_secret() {
    for (toml, expected) in MISTAKES {
        let (passed, said) =
            nodeupd(&["check", "a.toml"], &toml.replace("@@", "@\0").replace('@', MARKER).replace('\0', "@"));
        let place = format!("a.toml:{}: ", toml.lines().count());
        assert!(!passed && said.contains(&place) && said.contains(expected), "{toml}\n{said}");
        assert!(!said.contains(MARKER), "{said}");
    }
}

#[test]
fn the_examples_are_valid_however_they_are_saved() {
    let manual = in_repository("docs/config.md");
    let blocks = manual.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned());
    for toml in blocks.chain(["examples/join.toml", "examples/overlay.toml"].map(in_repository)) {
        for saved in [format!("\u{feff}{}", toml.replace('\n', "\r\n")), toml] {
            let (passed, said) = nodeupd(&["check", "a.toml"], &saved);
            assert!(passed, "{said}");
        }
    }
}

#[test]
fn a_whole_node_must_be_whole() {
    let (passed, said) = nodeupd(&["check", "a.toml"], &cluster().replace("token =", "#"));
    assert!(!passed && said.contains("needs cluster.token"), "{said}");
}

#[test]
fn the_committed_schema_is_current() {
    let (_, printed) = nodeupd(&["schema"], "");
    assert!(printed == in_repository("docs/config.schema.json"), "run: nodeupd schema >docs/config.schema.json");
}

#[test]
fn the_manual_has_every_key_and_fact() {
    fn check(schema: &Value, manual: &str) {
        let table = schema.get("items").unwrap_or(schema);
        for (key, inner) in table["properties"].as_object().into_iter().flatten() {
            let forms = [format!("`{key}`"), format!("`{key}."), format!(".{key}`"), format!("[[{key}]]")];
            assert!(forms.iter().any(|form| manual.contains(form)), "docs/config.md lacks {key}");
            check(inner, manual);
        }
    }
    let manual = in_repository("docs/config.md");
    check(&nodeupd::settings::schema(), &manual);
    for fact in nodeupd::settings::placeholders::Fact::ALL {
        assert!(manual.contains(&format!("`{}`", fact.name())), "docs/config.md lacks {fact:?}");
    }
}

#[test]
fn lists_add_up_and_an_entry_of_the_same_name_is_replaced() {
    let first = "file = [{ path = '/a', content = '1', mode = '600' }, { path = '/b', content = '1' }]
        system.packages = ['one']
        sysctl = { 'a.b' = 1, 'a.c' = [1, 2] }";
    let second = "file = [{ path = '/a/', content = '2' }, { path = '/c', base64 = 'Mg==' }]
        system.packages = ['two']
        sysctl.a.b = false";
    let plan = snapshot(&[first, second]).unwrap().plan(Some(Plan::default()), false).unwrap();
    assert_eq!(["/a", "/b", "/c"].map(|path| text(&plan, path)), ["2", "1", "2"]);
    assert_eq!(file(&plan, "/a").mode, 0o644);
    assert_eq!(plan.resources().iter().filter(|resource| resource.id.kind == Kind::Package).count(), 2);
    assert!(text(&plan, "/etc/sysctl.d/zz-nodeupd.conf").ends_with("\na.b = 0\na.c = 1 2\n"));
}

#[test]
fn only_what_describes_the_node_counts_in_the_hash() {
    let hash = |files: &[&str]| snapshot(files).unwrap().config_hash();
    assert_eq!(hash(&[]), hash(&["[daemon]\ndrift = 'report'\n[aws]\nrequire_kms = true\n[node]"]));
    assert_eq!(hash(&["sysctl = { a = 1, b = 2 }"]), hash(&["sysctl.b = 2 # two", "sysctl.a = 1"]));
    assert_ne!(hash(&["sysctl.a = 1"]), hash(&["sysctl.a = 2"]));
}
