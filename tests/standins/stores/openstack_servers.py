"""Runs Keystone or a whole Swift in one process, with all their files in the current folder.

Started with the system's Python, which has the packages:
    openstack_servers.py keystone|swift ADDRESS PORT KEYSTONE_URL PASSWORD REGION
"""

import base64
import os
import sqlite3
import sys
from pathlib import Path

KEYSTONE_CONF = """
[database]
connection = sqlite:///{here}/keystone.db
[cache]
backend = dogpile.cache.memory
[identity]
password_hash_rounds = 4
[fernet_tokens]
key_repository = {here}/keys
[fernet_receipts]
key_repository = {here}/keys
[credential]
key_repository = {here}/keys
"""


def serve_keystone(address: str, port: int, keystone_url: str, password: str, region: str) -> None:
    from wsgiref.simple_server import make_server

    from keystone.cmd.bootstrap import Bootstrapper
    from keystone.common import sql
    from keystone.server import backends
    from keystone.server.flask import core

    Path("keys").mkdir(mode=0o700)
    Path("keys/0").write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
    Path("keystone.conf").write_text(KEYSTONE_CONF.format(here=Path.cwd()))
    # Keystone reads on one connection while it writes on another, which SQLite allows only in this mode.
    sqlite3.connect("keystone.db").execute("PRAGMA journal_mode = WAL").connection.close()
    application = core.initialize_application("public", config_files=["keystone.conf"])
    # Making the tables from the models is much faster than running every migration.
    with sql.session_for_write() as session:
        sql.ModelBase.metadata.create_all(session.get_bind())
    # The application has loaded the backends, and they cannot be loaded twice.
    backends.load_backends = dict
    setup = Bootstrapper()
    setup.admin_username = setup.project_name = setup.admin_role_name = "admin"
    setup.admin_password, setup.region_id, setup.service_name = password, region, "keystone"
    setup.public_url = setup.internal_url = f"{keystone_url}/v3"
    setup.bootstrap()
    make_server(address, port, application).serve_forever()


def serve_swift(address: str, port: int, keystone_url: str, password: str) -> None:
    import eventlet
    import eventlet.wsgi

    eventlet.monkey_patch()
    from swift.common import utils

    utils.HASH_PATH_PREFIX = utils.HASH_PATH_SUFFIX = b"lab"
    from keystonemiddleware.auth_token import AuthProtocol
    from swift.account.server import AccountController
    from swift.common.middleware.keystoneauth import KeystoneAuth
    from swift.common.ring import RingBuilder
    from swift.container.server import ContainerController
    from swift.obj.mem_server import ObjectController
    from swift.proxy.server import Application

    here = str(Path.cwd())
    settings = {"swift_dir": here, "devices": here, "mount_check": "false", "account_autocreate": "true"}
    Path("disk").mkdir()
    for name, server in (
        ("account", AccountController),
        ("container", ContainerController),
        ("object", ObjectController),
    ):
        listener = eventlet.listen((address, 0))
        ring = RingBuilder(2, 1, 0)
        place = {"ip": address, "port": listener.getsockname()[1], "device": "disk"}
        ring.add_dev({"id": 0, "region": 1, "zone": 1, "weight": 1, **place})
        ring.rebalance()
        ring.get_ring().save(f"{name}.ring.gz")
        eventlet.spawn(eventlet.wsgi.server, listener, server(settings))
    login = {
        "auth_type": "password",
        "auth_url": f"{keystone_url}/v3",
        "www_authenticate_uri": keystone_url,
        "username": "admin",
        "password": password,
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
        "token_cache_time": "-1",  # so that a revoked token is refused at once
    }
    proxy = AuthProtocol(KeystoneAuth(Application(settings), {"operator_roles": "admin"}), login)
    eventlet.wsgi.server(eventlet.listen((address, port)), proxy)


if __name__ == "__main__":
    service, address, port, keystone_url, password, region = sys.argv[1:]
    del sys.argv[1:]  # Keystone would parse them
    if service == "keystone":
        serve_keystone(address, int(port), keystone_url, password, region)
    else:
        serve_swift(address, int(port), keystone_url, password)
