"""DescribeInstances with EC2's limits, for what moto cannot do: thousands of instances, short pages, odd answers."""

import ipaddress
import secrets
from dataclasses import dataclass, field
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from .account import GROUP_TAG, REGION
from .server import Reply, Request, StandIn

LABEL_TAG = "k8s.io/cluster-autoscaler/node-template/label/"
MOST_FILTER_VALUES = 200
THROTTLED = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>"


def provider_id(instance_id: str) -> str:
    return f"aws:///{REGION}a/{instance_id}"


@dataclass
class Machine:
    """Its addresses are only ever text: nothing connects to them."""

    id: str
    number: int
    tags: dict[str, str] = field(default_factory=dict)
    state: str = "running"
    lifecycle: str | None = None
    copies: int = 1
    """How often it is in a reply."""

    @property
    def address(self) -> str:
        return str(ipaddress.ip_address("10.128.0.0") + self.number)

    @property
    def pod_address(self) -> str:
        return str(ipaddress.ip_address("10.192.0.0") + self.number)

    @property
    def ipv6(self) -> str:
        return str(ipaddress.ip_address("2001:db8:1::") + self.number)

    @property
    def pod_ipv6(self) -> str:
        return str(ipaddress.ip_address("2001:db8:2::") + self.number)

    @property
    def dns_name(self) -> str:
        return f"ip-{self.address.replace('.', '-')}.{REGION}.compute.internal"

    def xml(self) -> str:
        tags = "".join(f"<item><key>{escape(k)}</key><value>{escape(v)}</value></item>" for k, v in self.tags.items())
        interfaces = _interface(1, self.pod_ipv6, self.pod_address) + _interface(0, self.ipv6, self.address)
        return f"""<item><instancesSet><item>
            <instanceId>{self.id}</instanceId>
            <instanceState><code>16</code><name>{self.state}</name></instanceState>
            <privateDnsName>{self.dns_name}</privateDnsName><dnsName/>
            <privateIpAddress>{self.address}</privateIpAddress>
            {f"<instanceLifecycle>{self.lifecycle}</instanceLifecycle>" if self.lifecycle else ""}
            {f"<tagSet>{tags}</tagSet>" if tags else ""}
            <networkInterfaceSet>{interfaces}</networkInterfaceSet>
        </item></instancesSet></item>"""


def _interface(index: int, ipv6: str, address: str) -> str:
    return f"""<item>
        <privateIpAddress>{address}</privateIpAddress><attachment><deviceIndex>{index}</deviceIndex></attachment>
        <ipv6AddressesSet><item><ipv6Address>{ipv6}</ipv6Address></item></ipv6AddressesSet>
    </item>"""


class Ec2(StandIn):
    """It checks no signature."""

    def __init__(self) -> None:
        super().__init__()
        self.machines: dict[str, Machine] = {}
        self.page_size = 1000

    def launch(self, group: str | None = None, labels: dict[str, str] | None = None) -> Machine:
        tags = {LABEL_TAG + key: value for key, value in (labels or {}).items()} | ({GROUP_TAG: group} if group else {})
        with self._lock:
            machine = Machine(f"i-0{secrets.token_hex(8)}", len(self.machines) + 1, tags)
            self.machines[machine.id] = machine
        return machine

    def describe(self, request: Request) -> str:
        """The form, so that `seen(instance_id)` gives the calls about one instance."""
        return request.body.decode()

    def answer(self, request: Request) -> Reply:
        form = dict(parse_qsl(request.name))
        if form.get("Action") != "DescribeInstances" or form.get("Filter.1.Name") != "instance-id":
            return _error("UnsupportedOperation")
        ids = [value for key, value in form.items() if key.startswith("Filter.1.Value.")]
        if len(ids) > MOST_FILTER_VALUES:
            return _error("FilterLimitExceeded")
        known = [self.machines[name] for name in dict.fromkeys(ids) if name in self.machines]
        found = [machine for machine in known for _ in range(machine.copies)]
        start = int(form.get("NextToken", "0"))
        end = start + min(self.page_size, int(form.get("MaxResults", "1000")))
        items = "".join(machine.xml() for machine in found[start:end])
        more = f"<nextToken>{end}</nextToken>" if end < len(found) else ""
        root = "DescribeInstancesResponse"
        return Reply(200, f"<{root}><reservationSet>{items}</reservationSet>{more}</{root}>")


def _error(code: str) -> Reply:
    return Reply(400, f"<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>")
