"""Every kind of state store, read by the built program in a node."""

import json
import secrets
import shlex
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import pytest

from observe import codes, wait_for_file, wait_until_joined
from standins import Proxy, kops, wait_for
from standins.stores import S3, AzureBlob, Gcs, Identity, Swift

KINDS = ["s3", "gs", "azureblob", "swift"]


@pytest.fixture(scope="module")
def identity(cluster):
    with Identity() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def started(cluster, identity):
    """Starts each kind of store once, when a test first asks for it."""
    makers = {
        "s3": lambda: S3(cluster.account),
        "gs": lambda: Gcs(identity),
        "azureblob": lambda: AzureBlob(identity, cluster.web_authority),
        "swift": Swift,
    }
    with ExitStack() as stack:
        yield cache(lambda kind: stack.enter_context(makers[kind]()))


@pytest.fixture
def stores(started, identity):
    """Gives a store with an empty log, and undoes the faults that the test set."""
    used = [identity]

    def store(kind):
        used.append(started(kind))
        used[-1].requests.clear()
        return used[-1]

    identity.requests.clear()
    yield store
    identity.life = 3600
    for stand_in in used:
        stand_in.recover()


@pytest.fixture(scope="module")
def reader(cluster):
    """A node that only ever runs `nodeupd plan`, so all tests can share it."""
    with cluster.worker("stores") as worker:
        yield worker


def publish(worker, store, base=None, folder="cluster"):
    """Put both configs in the store. Returns the boot config's location, and a file that only this config writes."""
    base, mark = f"{base or store.base}/{folder}", f"/etc/mark-{secrets.token_hex(4)}"
    worker.config["CAs"] = {"kubernetes-ca": worker.cluster.authority.pem}
    worker.config["configStore"] = {"keypairs": f"{base}/pki", "secrets": f"{base}/secrets"}
    worker.config["FileAssets"] = [{"name": "mark", "path": mark, "content": "mark"}]
    worker.boot.pop("ConfigServer", None)
    worker.boot["ConfigBase"] = base
    store.put(f"{folder}/igconfig/node/{worker.group}/nodeupconfig.yaml", kops.render(worker.config))
    store.put(f"{folder}/kube_env.yaml", kops.render(worker.boot))
    return f"{base}/kube_env.yaml", mark


def plan(worker, source, variables):
    """All that `nodeupd plan` prints, after its exit status."""
    command = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), "/opt/dist/nodeupd"])
    return worker.shell(f"status=0; text=$({command} plan {shlex.quote(source)} 2>&1) || status=$?; echo $status $text")


def assert_read(worker, store, variables=None, **where):
    source, mark = publish(worker, store, **where)
    output = plan(worker, source, store.variables if variables is None else variables)
    assert output.startswith("0 "), output
    assert mark in output
    return output


def assert_fails(worker, source, variables, code):
    output = plan(worker, source, variables)
    assert not output.startswith("0 ")
    assert code in output
    return output


@pytest.mark.parametrize("kind", KINDS)
def test_present_and_absent_objects(reader, stores, kind):
    store = stores(kind)
    assert_read(reader, store)
    assert_fails(reader, f"{store.base}/none.yaml", store.variables, "config-missing")


@pytest.mark.parametrize("kind", KINDS)
def test_key_with_characters_that_need_escaping(reader, stores, kind):
    assert_read(reader, stores(kind), folder="a b+c=ü@1")


@pytest.mark.parametrize(("kind", "status"), [("s3", 503), ("gs", 429), ("azureblob", 503), ("swift", 498)])
def test_throttling_passes_and_a_denial_is_final(reader, stores, kind, status):
    store = stores(kind)
    store.fail(status, times=2)
    assert_read(reader, store)
    store.requests.clear()
    store.fail(403)
    assert_fails(reader, f"{store.base}/cluster/kube_env.yaml", store.variables, "store-denied")
    assert len(store.requests) == 1


def test_silent_store_is_asked_again_on_a_new_connection(reader, stores, monkeypatch):
    store = stores("s3")
    answer = store.answer

    def silent_at_first(request):
        if request is store.requests[0]:
            wait_for("a second request", lambda: len(store.requests) > 1)
        return answer(request)

    monkeypatch.setattr(store, "answer", silent_at_first)
    assert_read(reader, store)
    assert store.requests[0].path == store.requests[1].path


@pytest.mark.parametrize("refusal", [301, 307, 400])
def test_s3_bucket_in_another_region_is_found_once(reader, stores, monkeypatch, refusal):
    store = stores("s3")
    monkeypatch.setattr(store, "region", "ap-south-1")
    monkeypatch.setattr(store, "refusal", refusal)
    assert_read(reader, store)
    misdirected = [seen.method for seen in store.requests if "ap-south-1" not in seen.headers["Authorization"]]
    assert misdirected == (["GET", "HEAD"] if refusal == 400 else ["GET"])


def test_s3_names_a_missing_bucket_and_a_missing_permission(reader, stores, cluster):
    store = stores("s3")
    source, _ = publish(reader, store)
    assert_fails(reader, "s3://no-such-bucket/kube_env.yaml", store.variables, "NoSuchBucket")
    cluster.account.deny(reader.role, "s3:GetObject")
    try:
        assert "AccessDenied" in assert_fails(reader, source, store.variables, "store-denied")
    finally:
        cluster.account.lift_denial(reader.role)


@pytest.mark.parametrize("scheme", ["s3", "do", "scw", "hos", "linode"])
def test_s3_look_alikes_sign_with_their_own_keys(reader, stores, scheme):
    store = stores("s3")
    keys, base = store.static_keys(), f"{scheme}://{store.bucket}"
    assert_read(reader, store, keys, base=base)
    wrong = keys | {"S3_SECRET_ACCESS_KEY": "hunter2"}
    output = assert_fails(reader, f"{base}/cluster/kube_env.yaml", wrong, "SignatureDoesNotMatch")
    assert "hunter2" not in output


def test_azure_account_from_the_variable_of_older_releases(reader, stores):
    store = stores("azureblob")
    variables = store.variables | {"AZURE_STORAGE_ACCOUNT": store.account}
    assert_read(reader, store, variables, base=store.base.replace(f"{store.account}/", ""))


def test_azure_identity_that_says_later(reader, stores, identity):
    store = stores("azureblob")
    identity.fail(410, times=2)
    identity.fail(429, times=1)
    assert_read(reader, store)
    assert [request.status for request in identity.requests] == [410, 410, 429, 200]


def test_instance_without_an_identity(reader, stores, identity):
    store = stores("gs")
    identity.fail(404)
    assert_fails(reader, f"{store.base}/kube_env.yaml", store.variables, "credentials-unavailable")
    assert store.requests == []


def test_swift_with_an_application_credential_a_file_and_a_wrong_password(reader, stores):
    store = stores("swift")
    assert_read(reader, store, store.application_credential())
    login = f'identity={store.keystone}/v3\nuser=admin\npassword="{store.variables["OS_PASSWORD"]}"'
    text = f"[Default]\n{login}\ndomain_id=default\ntenant_name=admin\n[Swift]\nregion=lab-one\n"
    reader.node.write("/root/openstack.conf", text, "600")
    assert_read(reader, store, {"OPENSTACK_CREDENTIAL_FILE": "/root/openstack.conf"})
    wrong = store.variables | {"OS_PASSWORD": "hunter2"}
    assert "hunter2" not in assert_fails(reader, f"{store.base}/kube_env.yaml", wrong, "credentials-unavailable")


def test_boot_config_in_instance_metadata(reader, stores, identity):
    store = stores("gs")
    _, mark = publish(reader, store)
    identity.attributes["config"] = reader.imds.extra["meta-data/tags/instance/config"] = kops.render(reader.boot)
    for source in ("metadata://gce/instance/attributes/config", "metadata://aws/meta-data/tags/instance/config"):
        assert mark in plan(reader, source, store.variables)


def test_node_without_ca_certificates_fails_only_where_it_needs_them(reader, stores):
    nothing = {"SSL_CERT_FILE": "/dev/null", "SSL_CERT_DIR": "/none"}
    plain, secure = stores("s3"), stores("azureblob")
    assert_read(reader, plain, plain.variables | nothing)
    assert_fails(reader, f"{secure.base}/kube_env.yaml", secure.variables | nothing, "no CA certificates")


@pytest.mark.parametrize("kind", KINDS)
def test_proxy_with_a_login_carries_the_first_call_but_no_metadata(reader, stores, identity, kind):
    store = stores(kind)
    with Proxy("node", "pr0xy:p@ss") as proxy:
        variables = store.variables | {"http_proxy": proxy.login_url, "HTTPS_PROXY": proxy.login_url}
        assert "pr0xy" not in assert_read(reader, store, variables)
        assert {request.peer for request in store.requests} == {proxy.address}
        assert proxy.address not in {request.peer for request in identity.requests + reader.imds.requests}

        wrong = {name: value.replace("node:", "other:") for name, value in variables.items()}
        assert "pr0xy" not in assert_fails(reader, f"{store.base}/kube_env.yaml", wrong, "proxy-failed")

        proxy.requests.clear()
        assert_read(reader, store, variables | {"no_proxy": f"example.com, {store.address}/30"})
        assert proxy.requests == []


def replace_aws_credentials(worker, store):
    instance = worker.imds.instance
    new = worker.cluster.account.launch(worker.role, worker.group, instance.address)
    keys = {name: getattr(new, name) for name in ("access_key", "secret_key", "session_token")}
    worker.imds.instance = replace(instance, **keys)
    store.fail(400, "<Error><Code>ExpiredToken</Code></Error>", times=1)


def proof(request):
    """The token, or the access key, that a request was made with."""
    return request.headers.get("X-Auth-Token") or request.headers["Authorization"].partition("/")[0]


@pytest.mark.parametrize("kind", KINDS)
def test_daemon_polls_conditionally_and_outlives_its_credentials(worker, stores, identity, kind):
    store = stores(kind)
    identity.life = 20
    source, mark = publish(worker, store)
    variables = "".join(f"{name}={json.dumps(value)}\n" for name, value in store.variables.items())
    worker.node.run("cat >>/etc/environment", variables.encode())
    worker.configure("[daemon]\npoll_seconds = 1\nspread_seconds = 0\n")
    worker.install_as_nodeup(source)
    wait_until_joined(worker)
    assert worker.node.exists(mark)

    def polls():
        return [request for request in store.seen("nodeupconfig.yaml") if request.status]

    wait_for("a poll that brings no body", lambda: polls()[-1].status == 304)
    old = proof(polls()[-1])
    if kind == "s3":
        replace_aws_credentials(worker, store)
    elif kind == "swift":
        store.revoke(old)
    wait_for("new credentials", lambda: proof(polls()[-1]) != old)
    if kind in ("gs", "azureblob"):
        assert not [request for request in store.requests if request.status in (401, 403)], "renewed too late"

    _, mark = publish(worker, store)
    wait_for_file(worker, mark, "mark")
    assert codes(worker.wait_for_state("ready")) == []
