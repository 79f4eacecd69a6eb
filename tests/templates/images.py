"""Works out the ECR repository that the CloudFormation template grants, for images in each partition."""

from cases import same
from stack import Stack

for service, region, domain in [
    ("ecr", "us-east-1", "amazonaws.com"),
    ("ecr-fips", "us-gov-west-1", "amazonaws.com"),
    ("ecr", "cn-north-1", "amazonaws.com.cn"),
    ("ecr", "eusc-de-east-1", "amazonaws.eu"),
]:
    for version in ["", ":1", "@sha256:0a1b", ":1@sha256:0a1b"]:
        image = f"111122223333.dkr.{service}.{region}.{domain}/team/worker{version}"
        stack = Stack("orders", {"Image": image})
        same(stack.refusals(), [])
        [policy] = stack.resources()["ExecutionRole"]["Policies"]
        same(
            policy["PolicyDocument"]["Statement"][1]["Resource"],
            f"arn:aws:ecr:{region}:111122223333:repository/team/worker",
        )
assert Stack("orders", {"Image": "public.ecr.aws/team/worker:1"}).refusals()
