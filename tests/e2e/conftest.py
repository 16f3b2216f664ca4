"""One control plane for the run, and a fresh worker for each test that asks for one."""

import signal

import pytest

from standins import Cluster

# The name in the config that kops generated, which one test uses.
CLUSTER_NAME = "minimal-aws.example.com"


def pytest_configure():
    # A cancelled job then removes its nodes, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a fixture of their module run in one process, in their order."""
    for item in items:
        definitions = [found[-1] for found in item._fixtureinfo.name2fixturedefs.values()]
        if any(definition.scope == "module" for definition in definitions):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


@pytest.fixture(scope="session")
def cluster():
    with Cluster.start(CLUSTER_NAME) as started:
        yield started


@pytest.fixture
def worker(cluster, request):
    """Its instance group can be chosen by indirect parametrization."""
    with cluster.worker("e2e", getattr(request, "param", None)) as fresh:
        yield fresh


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Add each worker's status and journal to a failure, while its node is still there."""
    report = yield
    if report.failed and call.when != "teardown" and "cluster" in item.funcargs:
        for worker in item.funcargs["cluster"].workers:
            report.sections.append((f"node {worker.node.name}", worker.diagnosis()))
    return report
