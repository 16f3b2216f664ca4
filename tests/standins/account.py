"""The AWS account: moto, in this process, checking signatures and permissions."""

import json
import os
from dataclasses import dataclass
from functools import cache
from typing import Any

import boto3
from botocore.config import Config
from moto import settings
from moto.iam.models import iam_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import Client

from .server import Reply, Request, StandIn

ACCOUNT_ID = "123456789012"
REGION = "eu-west-1"  # not the SDKs' default, so that a node has to find it out
INSTANCE_TYPE = "m5.large"
GROUP_TAG = "kops.k8s.io/instancegroup"
NODE_ACTIONS = [
    "autoscaling:CompleteLifecycleAction",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:DescribeLifecycleHooks",
    "ec2:DescribeInstances",
    "ec2:DescribeInstanceTypes",
    "kms:GenerateRandom",
    "s3:Get*",
    "s3:Head*",
    "s3:ListBucket",
]


@dataclass(frozen=True)
class Instance:
    id: str
    address: str
    private_dns_name: str
    role: str
    access_key: str
    secret_key: str
    session_token: str


def _policy(**statement: object) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


@cache
def _application() -> Any:
    os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"  # saves seconds
    settings.INITIAL_NO_AUTH_ACTION_COUNT = 0
    return DomainDispatcherApplication(create_backend_app)


@cache
def _administrator() -> Any:
    iam = iam_backends[ACCOUNT_ID]["aws"]
    iam.create_user(REGION, "administrator")
    iam.put_user_policy("administrator", "all", _policy(Effect="Allow", Action="*", Resource="*"))
    key = iam.create_access_key("administrator")
    return boto3.Session(key.access_key_id, key.secret_access_key, region_name=REGION)


class Moto(StandIn):
    """One way in to moto, whose state all of them share."""

    def answer(self, request: Request) -> Reply:
        if "Authorization" not in request.headers:
            return Reply(403, "<Error><Code>AccessDenied</Code><Message>The request is not signed</Message></Error>")
        response = Client(_application(), use_cookies=False).open(
            request.path,
            base_url=f"http://{request.headers['Host']}",
            method=request.method,
            headers=request.headers.items(),
            data=request.body,
        )
        return Reply(response.status_code, response.get_data(), dict(response.headers))


class Account(Moto):
    """The administrator's side: what kops and EC2 would have set up."""

    def __init__(self) -> None:
        super().__init__()
        self._clients: dict[str, Any] = {}

    def client(self, service: str) -> Any:
        """A boto3 client that may do anything."""
        with self._lock:
            if service not in self._clients:
                config = Config(proxies={}, request_checksum_calculation="when_required", retries={"max_attempts": 0})
                self._clients[service] = _administrator().client(service, endpoint_url=self.url, config=config)
            return self._clients[service]

    def create_role(self, role: str) -> None:
        principal = {"AWS": f"arn:aws:iam::{ACCOUNT_ID}:user/administrator"}
        trust = _policy(Effect="Allow", Action="sts:AssumeRole", Principal=principal)
        self.client("iam").create_role(RoleName=role, AssumeRolePolicyDocument=trust)
        allowed = _policy(Effect="Allow", Action=NODE_ACTIONS, Resource="*")
        self.client("iam").put_role_policy(RoleName=role, PolicyName="node", PolicyDocument=allowed)

    def deny(self, role: str, action: str) -> None:
        denied = _policy(Effect="Deny", Action=action, Resource="*")
        self.client("iam").put_role_policy(RoleName=role, PolicyName="denied", PolicyDocument=denied)

    def lift_denial(self, role: str) -> None:
        self.client("iam").delete_role_policy(RoleName=role, PolicyName="denied")

    def launch(self, role: str, group: str, address: str) -> Instance:
        """Register an instance, with credentials as its instance profile would give."""
        (instance,) = self.client("ec2").run_instances(
            ImageId="ami-00000000",
            InstanceType=INSTANCE_TYPE,
            MinCount=1,
            MaxCount=1,
            PrivateIpAddress=address,
            TagSpecifications=[{"ResourceType": "instance", "Tags": [{"Key": GROUP_TAG, "Value": group}]}],
        )["Instances"]
        arn = f"arn:aws:iam::{ACCOUNT_ID}:role/{role}"
        keys = self.client("sts").assume_role(RoleArn=arn, RoleSessionName=instance["InstanceId"])["Credentials"]
        secrets = (keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"])
        return Instance(instance["InstanceId"], address, instance["PrivateDnsName"], role, *secrets)

    def create_group(self, name: str) -> None:
        scaling = self.client("autoscaling")
        scaling.create_launch_configuration(
            LaunchConfigurationName=name, ImageId="ami-00000000", InstanceType=INSTANCE_TYPE
        )
        scaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            LaunchConfigurationName=name,
            MinSize=0,
            MaxSize=1,
            AvailabilityZones=[f"{REGION}a"],
        )

    def create_hook(self, group: str, hook: str) -> None:
        self.client("autoscaling").put_lifecycle_hook(
            AutoScalingGroupName=group, LifecycleHookName=hook, LifecycleTransition="autoscaling:EC2_INSTANCE_LAUNCHING"
        )

    def create_bucket(self, bucket: str) -> None:
        self.client("s3").create_bucket(Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": REGION})
