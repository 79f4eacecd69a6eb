"""Works out the ECR repository that the CloudFormation template grants, for images in each partition."""

import re

from cfnlint.decode import cfn_yaml

template = cfn_yaml.load("templates/cloudformation/worker.yaml")
pattern = template["Parameters"]["Image"]["AllowedPattern"]
[policy] = template["Resources"]["ExecutionRole"]["Properties"]["Policies"]
_, parts = policy["PolicyDocument"]["Statement"][1]["Resource"]["Fn::Sub"]


def evaluate(node, image):
    [(function, arguments)] = node.items()
    if function == "Ref":
        return image
    first, value = arguments[0], evaluate(arguments[1], image)
    if function == "Fn::Split":
        return value.split(first)
    if function == "Fn::Join":
        return first.join(value)
    assert function == "Fn::Select", function
    return value[first]


for service, region, domain in [
    ("ecr", "us-east-1", "amazonaws.com"),
    ("ecr-fips", "us-gov-west-1", "amazonaws.com"),
    ("ecr", "cn-north-1", "amazonaws.com.cn"),
    ("ecr", "eusc-de-east-1", "amazonaws.eu"),
]:
    for version in ["", ":1", "@sha256:0a1b", ":1@sha256:0a1b"]:
        image = f"111122223333.dkr.{service}.{region}.{domain}/team/worker{version}"
        assert re.fullmatch(pattern, image), image
        found = {name: evaluate(node, image) for name, node in parts.items()}
        wanted = {
            "Account": "111122223333",
            "Region": region,
            "Repository": "team/worker",
        }
        assert found == wanted, (image, found)
assert not re.fullmatch(pattern, "public.ecr.aws/team/worker:1")
