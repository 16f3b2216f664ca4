"""Markers in every input reach no output, and each bundle replays."""

import base64
import binascii
import json
import re
from contextlib import suppress

import pytest

import bundles
from observe import launch, wait_until_joined
from standins import kops, kops_control_plane, token_join, wait_for
from standins.controller import KEYPAIR_ID
from standins.eks import EksWorker, multipart, node_config
from standins.keysets import Keyset
from standins.proxy import Proxy
from standins.worker import BOOT_CONFIG

LEAK = re.compile(r".{0,60}(?:mark3r|PRIVATE KEY).{0,40}")
TOKEN = "abcdef.mark3rtoken00000"
LOGINS = json.dumps({"auths": {"registry.invalid": {"auth": base64.b64encode(b"me:mark3rregistry").decode()}}})
REGISTRY_PASSWORD = 'plugins."io.containerd.cri.v1.images".registry.configs."registry.invalid".auth.password'
OVERLAY = """
[[file]]
path = "/etc/example/licence"
content = "mark3rfile"
mode = "0600"

[[file]]
path = "/etc/example/agent.conf"
content = "port = 1\\napi_token = \\"mark3rplainfile\\"\\n"

[[file]]
path = "/etc/example/encoded"
base64 = "bWFyazNyZW5jb2RlZA=="
secret = true

[[hook]]
name = "login"
run = "echo mark3rhook # mark3rcomment"

[[unit]]
name = "agent"
content = "[Service]\\nType=oneshot\\nEnvironment=A=mark3runit\\nExecStart=/bin/echo mark3rargument\\n"

[[unit]]
name = "kubelet"
drop_ins.talk = '''
[Service]
ExecStartPre=/bin/echo mark3rprelude
ExecStartPre=systemd-cat -t kubelet sh -c 'echo kubelet says mark3rdropin $HCLOUD_TOKEN $HTTPS_PROXY'
ExecStartPre=systemd-cat -t kubelet cat /etc/example/licence /etc/example/key
EnvironmentFile=/etc/environment
'''
"""
NEVER_APPLIED = f"""
[[mount]]
path = "/srv/share"
source = "//share.invalid/a"
filesystem = "cifs"
options = ["user=me", "password=mark3rmount"]

[[file]]
path = "/etc/example/download"
url = "https://me:mark3rdownload@files.invalid/a?X-Amz-Signature=mark3rsigned"
sha256 = "{"0" * 64}"

[containerd.mirrors]
"registry.invalid" = ["https://me:mark3rpull@mirror.invalid"]

[kubelet.config.staticPodURLHeader]
X-Login = ["mark3rheader"]
"""
OUTPUTS = {
    "status": "nodeupd status; nodeupd status --output json; cat /run/nodeupd/*.json",
    "waterfall": "for form in text json svg; do nodeupd status --waterfall --output $form; done",
    "systemctl": "systemctl status --full --lines 0 nodeupd",
    "journal": "journalctl --sync; journalctl --all --output export SYSLOG_IDENTIFIER=nodeupd",
    "console": "cat /dev/console",
    "metrics": "cat /run/nodeupd/nodeupd.prom",
    "plan": "nodeupd plan; nodeupd plan --output json --save-facts /run/facts; cat /run/facts",
    "history": "nodeupd history; nodeupd history --output json",
    "doctor": "nodeupd doctor; nodeupd doctor --output json",
    "check": "for file in /etc/nodeupd/config.d/* /srv/input/* /opt/kops/conf/*; do nodeupd check $file; done",
}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def leaks(text, depth=3):
    """Also within base64."""
    found = LEAK.findall(text)
    for run in set(re.findall(r"[A-Za-z0-9+/]{12,}=*", text)) if depth else ():
        with suppress(binascii.Error):
            found += leaks(base64.b64decode(run).decode(errors="replace"), depth - 1)
    return found


def assert_nothing_leaks(worker, **others):
    """Gives the bundle."""
    assert leaks(worker.node.attempt("cat /var/lib/nodeupd/fetched.json /etc/nodeupd/config.toml").stdout)
    files = bundles.take(worker)
    outputs = {name: worker.node.attempt(f"set +e; exec 2>&1; {script}").stdout for name, script in OUTPUTS.items()}
    assert all(outputs[name] for name in OUTPUTS.keys() - {"console"})
    found = {name: leaks(text)[:3] for name, text in (outputs | files | others).items()}
    assert not any(found.values()), "\n".join(f"{name}: {lines}" for name, lines in found.items() if lines)
    return files


def assert_replays(files):
    assert bundles.missing(files) == {}
    assert bundles.graph(bundles.replay(files)) == bundles.graph(json.loads(files["plan.json"]))


def plant_in_machine(worker):
    proxy = worker.add(Proxy("me", "mark3r proxy"))
    variables = {
        "HTTPS_PROXY": proxy.login_url,
        "NO_PROXY": f"10.0.0.0/8,.{worker.cluster.name}",
        "HCLOUD_TOKEN": "mark3rvariable",
        "OS_PASSWORD": "mark3ropenstack",
    }
    worker.node.run("cat >>/etc/environment", "".join(f"{k}={v}\n" for k, v in variables.items()).encode())
    worker.node.write("/etc/nodeupd/config.d/overlay.toml", OVERLAY)
    # A key that nodeupd does not know.
    worker.node.write("/etc/example/key", "\n-----BEGIN EC PRIVATE KEY-----\nmark3rkey\n-----END EC PRIVATE KEY-----\n")


def plant_in_kops(worker):
    hook = {"name": "login", "manifest": "Type=oneshot\nExecStart=/bin/sh -c 'echo mark3rkopshook; exit 1'"}
    container = {"image": "a.invalid/a", "command": ["a", "mark3rcommand"], "environment": {"A": "mark3rcontainer"}}
    worker.config["Hooks"] = [[hook], [{"name": "off", "enabled": False, "execContainer": container}]]
    worker.config.setdefault("FileAssets", []).extend(
        [
            {"path": "/etc/example/asset", "content": "mark3rasset\n"},
            {"path": "/etc/example/binary", "content": encoded("mark3rbinary"), "isBase64": True},
        ]
    )
    worker.config["containerdConfig"]["configAdditions"][REGISTRY_PASSWORD] = "mark3raddition"
    worker.imds.user_data = b"#!/bin/bash\nexport S3_SECRET_ACCESS_KEY=mark3ruserdata\n"


def test_a_kops_worker_that_joins_and_then_rolls_back(worker, cluster):
    plant_in_machine(worker)
    plant_in_kops(worker)
    worker.controller.secrets["dockerconfig"] = LOGINS.encode()
    (entries,) = worker.config["Assets"].values()
    entries[:] = [entry.replace("://", "://me:mark3rmirror@") for entry in entries]
    launch(worker)
    wait_until_joined(worker)

    broken = "[[unit]]\nname = 'kubelet'\ndrop_ins.fail = '''[Service]\nExecStart=\nExecStart=/bin/sh -c '%s'\n'''\n"
    worker.node.write("/etc/nodeupd/config.d/worse.toml", broken % "echo last words mark3rlast; exit 1")
    worker.node.attempt("nodeupd apply --allow-disruption")
    assert "last words <secret>" in worker.wait_for_problem("rolled-back")["message"]
    worker.node.write("/etc/nodeupd/config.d/worse.toml", "[kubelet.config]\nmaxPods = 33\n")
    worker.wait_for_state("ready")

    def events():
        found = cluster.api("GET", f"/api/v1/events?fieldSelector=involvedObject.name={worker.instance_id}")["items"]
        return json.dumps(found) if "last words" in json.dumps(found) else None

    seen = {"events": wait_for("the failure's Event", events), "node": json.dumps(cluster.node(worker.instance_id))}
    files = assert_nothing_leaks(worker, **seen)
    assert "kubelet says <secret> <secret> http://<secret>@" in files["logs/kubelet.log"]
    assert "mark3rlast" in worker.node.run("journalctl --unit kubelet")
    assert {"status.json", "history.json", "doctor.json", "logs/nodeupd.log", "logs/containerd.log"} <= files.keys()
    assert_replays(files)


@pytest.fixture(scope="module")
def stock(cluster):
    """It never joins, so it takes up each source in turn."""
    with EksWorker.start(cluster, "secrets") as worker:
        plant_in_machine(worker)
        worker.node.write("/etc/nodeupd/config.d/stock.toml", token_join.stock_settings(cluster.release, worker.assets))
        worker.configure('[daemon]\nsource = "/srv/input/none"\n')
        worker.install_deb()
        yield worker


def follow(worker, name, content):
    worker.node.write(f"/srv/input/{name}", content, "600")
    worker.configure(f'[daemon]\nsource = "/srv/input/{name}"\n')


def test_a_node_with_no_config_and_broken_settings(stock):
    stock.configure('[cluster]\ntokn = "mark3rmisspelt"\n')
    stock.wait_for_problem("settings-invalid")
    files = assert_nothing_leaks(stock)
    assert bundles.missing(files) == {"plan.json": "settings-invalid", "config.json": "config-missing"}
    assert json.loads(files["facts.json"])["osRelease"]["ID"] == "debian"
    assert "[settings-invalid]" in files["status.txt"]
    assert "[settings-invalid]" in files["logs/nodeupd.log"]


def test_a_source_with_a_login_whose_server_repeats_it(stock):
    server = stock.https_server()
    server.fail(403, "not accepted: Authorization: Bearer mark3recho")
    address = server.url.replace("://", "://me:mark3rsource@")
    stock.configure(f'[daemon]\nsource = "{address}/config?signature=mark3rquery"\n')
    assert "not accepted" in stock.wait_for_problem("store-denied")["message"]
    assert bundles.missing(assert_nothing_leaks(stock))["plan.json"] == "store-denied"


def test_toml(stock, cluster):
    values = {"server": token_join.server(cluster), "ca": cluster.authority.pem, "token": TOKEN}
    follow(stock, "node.toml", "[cluster]\n" + "".join(f"{key} = {json.dumps(it)}\n" for key, it in values.items()))
    stock.wait_for_problem("token-rejected")
    assert_replays(assert_nothing_leaks(stock))


def test_aks(stock, cluster):
    config = {
        "version": "v1",
        "kubernetes_ca_cert": encoded(cluster.authority.pem),
        "api_server_config": {"api_server_name": f"api.internal.{cluster.name}"},
        "bootstrapping_config": {"tls_bootstrapping_token": TOKEN},
        "auth_config": {"service_principal_id": "client", "service_principal_secret": encoded("mark3rprincipal")},
        "cluster_config": {"location": "westeurope", "use_instance_metadata": False},
        "http_proxy_config": {"https_proxy": "http://me:mark3raksproxy@proxy.invalid"},
        "outbound_command": "echo mark3routbound",
    }
    follow(stock, "aks.json", json.dumps(config))
    stock.wait_for_status("AKS", lambda now: "http_proxy_config" in str(now["problems"]) and now["state"] == "failed")
    provision = stock.node.read("/var/log/azure/aks/provision.json")
    assert_replays(assert_nothing_leaks(stock, provision=provision))


def test_eks_with_a_command_that_fails(stock):
    # The plan's command that links nodeupd's program calls it. nodeupd cannot know what it prints.
    talker = '#!/bin/sh\ncase "$*" in *nodeupd.new*) echo mark3routput; exit 1; esac\nexec /bin/rm "$@"\n'
    stock.node.write("/usr/local/sbin/rm", talker, "755")
    spec = {
        "cluster": stock.details,
        "instance": {"environment": {"kubelet": {"A": "mark3reksvariable"}}},
        "containerd": {
            "config": f'{REGISTRY_PASSWORD} = "mark3reksregistry"\n',
            "baseRuntimeSpec": {"process": {"env": ["API_TOKEN=mark3rspec"]}},
        },
        "kubelet": {"flags": ["--bootstrap-token=mark3rflag"]},
    }
    follow(stock, "user-data", multipart(node_config(**spec), "# mark3reksnote\n" + node_config()))
    path = stock.wait_for_problem("command-failed")["message"].split()[-1]
    assert stock.node.run(f"stat --format %a {path}; cat {path}") == "600\nmark3routput\n"
    assert_replays(assert_nothing_leaks(stock))


def test_a_kops_control_plane_and_its_store_with_the_daemon_down(stock, cluster):
    stock.node.run("systemctl stop nodeupd; rm /etc/nodeupd/config.d/stock.toml")
    stock.configure(NEVER_APPLIED)
    stock.boot["InstanceGroupRole"] = "ControlPlane"
    stock.use_store("file")
    keyset, names = Keyset.create("any"), kops_control_plane.KEYSETS
    store = stock.boot["ConfigBase"]
    stock.config |= kops_control_plane.settings(cluster.name, store, stock.node.address, keyset.public_key)
    stock.config |= {"CAs": dict.fromkeys(names, keyset.used.pem), "KeypairIDs": dict.fromkeys(names, KEYPAIR_ID)}
    stock.config["Networking"]["egressProxy"] = {"httpProxy": {"host": "me:mark3regress@proxy.invalid", "port": 1}}
    volume = {"device": "/dev/none", "path": "/srv/none", "filesystem": "ext4", "mountOptions": ["pass=mark3rvolume"]}
    stock.config["VolumeMounts"] = [volume]
    plant_in_kops(stock)
    documents = kops_control_plane.manifests()
    for manifest in documents.values():
        manifest["spec"]["containers"][0]["env"] = [{"name": "S3_SECRET_ACCESS_KEY", "value": "mark3rmanifest"}]
    documents |= {f"pki/private/{name}/keyset.yaml": keyset.document() for name in names}
    documents |= {"secrets/admin": {"Data": encoded("mark3radmin")}, "secrets/dockerconfig": {"Data": encoded(LOGINS)}}
    documents[f"igconfig/control-plane/{stock.group}/nodeupconfig.yaml"] = stock.config
    for key, document in documents.items():
        stock.put_in_store(key, kops.render(document))
    stock.node.write(BOOT_CONFIG, kops.render(stock.boot))
    files = assert_nothing_leaks(stock)
    assert "file:/srv/kubernetes/kube-controller-manager/ca.key" in files["plan.txt"]
    assert_replays(files)
