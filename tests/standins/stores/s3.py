"""S3: moto, which checks signatures but serves any bucket in any region, so the front adds S3's redirect."""

import secrets

from ..account import Account, Moto
from ..server import Reply, Request
from .front import Store


class S3(Store, Moto):
    def __init__(self, account: Account) -> None:
        super().__init__()
        self._account = account
        self.bucket = f"state-{secrets.token_hex(3)}"
        self.base = f"s3://{self.bucket}"
        self.region: str | None = None
        """If set, requests that are signed for another region are turned away."""
        self.refusal = 301
        """How: 301, 307 as for a new bucket, or 400, with which only a HEAD learns the region."""
        self.variables = {"AWS_ENDPOINT_URL_S3": self.url}

    def prepare(self) -> None:
        self._account.create_bucket(self.bucket)

    def put(self, key: str, text: str) -> None:
        self._account.client("s3").put_object(Bucket=self.bucket, Key=key, Body=text)

    def static_keys(self) -> dict[str, str]:
        """The variables with which kops points a node at another provider's S3."""
        iam, user = self._account.client("iam"), f"reader-{secrets.token_hex(3)}"
        policy = '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:Get*", "Resource": "*"}]}'
        iam.create_user(UserName=user)
        iam.put_user_policy(UserName=user, PolicyName="read", PolicyDocument=policy)
        key = iam.create_access_key(UserName=user)["AccessKey"]
        return {
            "S3_ENDPOINT": self.url,
            "S3_REGION": "eu-west-2",
            "S3_ACCESS_KEY_ID": key["AccessKeyId"],
            "S3_SECRET_ACCESS_KEY": key["SecretAccessKey"],
        }

    def answer(self, request: Request) -> Reply:
        if self.region is None or f"/{self.region}/s3/" in request.headers.get("Authorization", ""):
            return Moto.answer(self, request)
        if self.refusal == 400 and request.method != "HEAD":
            return Reply(400, "<Error><Code>IllegalLocationConstraintException</Code></Error>")
        if self.refusal == 307:
            return Reply(307, headers={"x-amz-bucket-region": self.region, "Location": f"{self.url}/moved"})
        return Reply(301, "<Error><Code>PermanentRedirect</Code></Error>", {"x-amz-bucket-region": self.region})
