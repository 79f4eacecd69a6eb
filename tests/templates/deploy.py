"""The body of tests/templates/deploy. Both templates meet the same checks, so they cannot drift."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import boto3
from cfnlint.decode import cfn_yaml

HOME = Path(sys.argv[1])
TEMPLATES = Path(__file__).resolve().parents[2] / "templates"
ACCOUNT = "123456789012"
IMAGE = f"{ACCOUNT}.dkr.ecr.us-east-1.amazonaws.com/team/worker:1"
CASES = {
    "plain": set(),
    "fed": {"topic", "bucket", "spot"},
    "ordered": {"fifo", "long", "cluster"},
    "stream": {"stream"},
}
# The provider reads a scaling target's tags, and keeps retrying because moto lacks that call.
MOTO = """
from moto.applicationautoscaling.responses import ApplicationAutoScalingResponse
from moto.server import main
ApplicationAutoScalingResponse.list_tags_for_resource = lambda self: '{"Tags": {}}'
main()
"""


@contextlib.contextmanager
def emulator(name):
    """Runs moto or ministack on a free port, as the endpoint of every client."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for key in [key for key in os.environ if key.startswith(("AWS_", "TF_"))]:
        del os.environ[key]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_REGION="us-east-1",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        # ministack would start the tasks if it found Docker.
        DOCKER_HOST=f"unix://{HOME}/no-docker.sock",
        BIND_HOST="127.0.0.1",
        MINISTACK_HOST="127.0.0.1",
        MINISTACK_ACCOUNT_ID=ACCOUNT,
        GATEWAY_PORT=str(port),
        SFTP_ENABLED="0",
        IOT_MTLS_ENABLED="0",
    )
    programs = HOME / "emulator/bin"
    moto = [sys.executable, "-c", MOTO, "--host", "127.0.0.1", "--port", str(port)]
    with open(HOME / f"{name}.log", "w") as log:
        server = subprocess.Popen(
            moto if name == "moto" else [programs / name], stdout=log, stderr=log
        )
    try:
        give_up_at = time.monotonic() + 60
        while True:
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", port)),
            ):
                break
            if server.poll() is not None or time.monotonic() > give_up_at:
                sys.exit(f"{name} did not start. Its log is {log.name}")
            time.sleep(0.2)
        yield
    finally:
        server.terminate()
        server.wait()


def aws(service):
    return boto3.client(service, endpoint_url=os.environ["AWS_ENDPOINT_URL"])


def existing():
    """Makes what a user would have already."""
    vpc = aws("ec2").create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = aws("ec2").create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"][
        "SubnetId"
    ]
    aws("ecs").create_cluster(clusterName="shared")
    aws("kinesis").create_stream(StreamName="clicks", ShardCount=1)
    stream = aws("kinesis").describe_stream(StreamName="clicks")["StreamDescription"][
        "StreamARN"
    ]
    return vpc, subnet, stream, aws("sns").create_topic(Name="events")["TopicArn"]


def chosen(options, settings):
    return {key: value for option in options for key, value in settings[option].items()}


def cloudformation():
    vpc, subnet, stream, topic = existing()
    settings = {
        "topic": {"FeedTopicArn": topic},
        "bucket": {"FeedBucket": "uploads", "CreateFeedBucket": "true"},
        "spot": {"Spot": "true"},
        "fifo": {"Fifo": "true"},
        "long": {"LongJobs": "true"},
        "cluster": {"ClusterName": "shared"},
        "stream": {"StreamArn": stream},
    }
    template = cfn_yaml.load(TEMPLATES / "cloudformation/worker.yaml")
    # ministack has no Application Auto Scaling.
    for resource in ["Tasks", "TrackCpu", "TrackBacklog", "Wake", "WakeAlarm"]:
        del template["Resources"][resource]
    client = aws("cloudformation")
    for name, options in CASES.items():
        given = {"Image": IMAGE, "VpcId": vpc, "Subnets": subnet} | chosen(
            options, settings
        )
        client.create_stack(
            StackName=name,
            TemplateBody=json.dumps(template),
            Parameters=[
                {"ParameterKey": key, "ParameterValue": value}
                for key, value in given.items()
            ],
            Capabilities=["CAPABILITY_IAM"],
        )
        client.get_waiter("stack_create_complete").wait(
            StackName=name, WaiterConfig={"Delay": 1}
        )
        check(name, options, topic)
        print(f"CloudFormation: {name} is as expected", flush=True)


def terraform():
    vpc, subnet, stream, topic = existing()
    settings = {
        "topic": {"feed_topic": {"arn": topic}},
        "bucket": {"feed_bucket": {"name": "uploads", "create": True}},
        "spot": {"spot": True},
        "fifo": {"fifo": True},
        "long": {"long_jobs": True},
        "cluster": {"cluster": {"name": "shared"}},
        "stream": {"stream": {"arn": stream}},
    }
    root, plugins = HOME / "root", HOME / "tofu/plugins"
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(TEMPLATES / "terraform", root / "worker")
    # The packaged provider is filed under a fuller address than the one that OpenTofu assumes.
    address = next(plugins.glob("*/hashicorp/aws")).relative_to(plugins)
    provider = {"terraform": {"required_providers": {"aws": {"source": str(address)}}}}
    (root / "worker/provider_override.tf.json").write_text(json.dumps(provider))
    common = {"source": "./worker", "image": IMAGE, "vpc_id": vpc, "subnets": [subnet]}
    modules = {
        name: common | {"name": name} | chosen(options, settings)
        for name, options in CASES.items()
    }
    # S3 Control puts the account before the host. As the proxy, moto gets those calls too.
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    routes = {
        "s3_use_path_style": True,
        "http_proxy": endpoint,
        "https_proxy": endpoint,
        "no_proxy": "127.0.0.1",
    }
    main = provider | {"provider": {"aws": routes}, "module": modules}
    (root / "main.tf.json").write_text(json.dumps(main))

    def tofu(*arguments):
        done = subprocess.run(
            [HOME / "tofu/bin/tofu", *arguments],
            cwd=root,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if done.returncode:
            sys.exit(f"{done.stdout}\ntofu {arguments[0]} failed")
        print(f"tofu {arguments[0]} passed", flush=True)

    tofu("fmt", "-check", "-diff", "worker")
    tofu("init", f"-plugin-dir={plugins}")
    tofu("validate")
    tofu("apply", "-auto-approve", "-input=false", "-parallelism=30")
    for name, options in CASES.items():
        check(name, options, topic)
        check_scaling(name, options)
        print(f"Terraform: {name} is as expected", flush=True)


def same(found, wanted):
    assert found == wanted, f"found {found!r}, wanted {wanted!r}"


def queue(name):
    url = aws("sqs").get_queue_url(QueueName=name)["QueueUrl"]
    return url, aws("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])[
        "Attributes"
    ]


def grants(role_arn):
    """Maps each action of a role to its resource."""
    role = role_arn.split("/")[-1]
    [policy] = aws("iam").list_role_policies(RoleName=role)["PolicyNames"]
    statements = aws("iam").get_role_policy(RoleName=role, PolicyName=policy)[
        "PolicyDocument"
    ]["Statement"]
    return {
        action: each["Resource"]
        for each in statements
        for action in (
            [each["Action"]] if isinstance(each["Action"], str) else each["Action"]
        )
    }


def check(name, options, topic):
    ecs, cluster = aws("ecs"), "shared" if "cluster" in options else name
    [service] = ecs.describe_services(
        cluster=cluster, services=ecs.list_services(cluster=cluster)["serviceArns"]
    )["services"]
    same(service.get("launchType") == "FARGATE", "spot" not in options)
    task = ecs.describe_task_definition(taskDefinition=service["taskDefinition"])[
        "taskDefinition"
    ]
    [container] = task["containerDefinitions"]
    variables = {each["name"]: each["value"] for each in container["environment"]}
    assert container["stopTimeout"] > int(variables["SHUTDOWN_GRACE"].removesuffix("s"))
    same(container["stopTimeout"], 120 if options & {"spot", "long"} else 30)
    # ministack keeps CloudFormation's capitals in nested keys, and the client drops those.
    assert "healthCheck" in container
    same(variables["HANDLER_TIMEOUT"], "8h" if "long" in options else "15m")
    same(variables["SCALE_IN_PROTECTION"], "true" if "long" in options else "false")
    [logs] = aws("logs").describe_log_groups(logGroupNamePrefix=f"/ecs/{name}")[
        "logGroups"
    ]
    same(logs["retentionInDays"], 30)

    allowed = grants(task["taskRoleArn"])
    assert "*" not in allowed.values()
    same("ecs:UpdateTaskProtection" in allowed, "long" in options)
    same("kinesis:GetRecords" in allowed, "stream" in options)
    same(
        grants(task["executionRoleArn"])["ecr:BatchGetImage"],
        f"arn:aws:ecr:us-east-1:{ACCOUNT}:repository/team/worker",
    )

    suffix = ".fifo" if "fifo" in options else ""
    _, dead = queue(f"{name}-dead{suffix}")
    same(dead["MessageRetentionPeriod"], "1209600")
    same(allowed["sqs:SendMessage"], dead["QueueArn"])
    alarms = aws("cloudwatch").describe_alarms(AlarmNamePrefix=name)["MetricAlarms"]
    alarms = {alarm["AlarmName"].removeprefix(f"{name}-"): alarm for alarm in alarms}
    same(alarms["dead-letters"]["Dimensions"][0]["Value"], f"{name}-dead{suffix}")

    if "stream" in options:
        table = aws("dynamodb").describe_table(TableName=variables["LEASE_TABLE"])[
            "Table"
        ]
        same(
            {key["KeyType"]: key["AttributeName"] for key in table["KeySchema"]},
            {"HASH": "scope", "RANGE": "id"},
        )
        same(allowed["dynamodb:PutItem"], table["TableArn"])
        same(allowed["kinesis:GetRecords"], variables["SOURCE"])
        same(variables["DEAD_LETTER"], dead["QueueArn"])
        same(alarms["age"]["Namespace"], variables["EMF_NAMESPACE"])
        same(alarms["age"]["Dimensions"], [{"Name": "mapping", "Value": "clicks"}])
        return

    url, source = queue(name + suffix)
    same(variables["SOURCE"], url)
    same(allowed["sqs:ReceiveMessage"], source["QueueArn"])
    redrive = json.loads(source["RedrivePolicy"])
    same(
        (redrive["deadLetterTargetArn"], int(redrive["maxReceiveCount"])),
        (dead["QueueArn"], 100),
    )
    same(alarms["age"]["Dimensions"], [{"Name": "QueueName", "Value": name + suffix}])
    if "topic" in options:
        same(len(json.loads(source["Policy"])["Statement"]), 2)
        [subscription] = aws("sns").list_subscriptions_by_topic(TopicArn=topic)[
            "Subscriptions"
        ]
        same(subscription["Endpoint"], source["QueueArn"])
        [notification] = aws("s3").get_bucket_notification_configuration(
            Bucket="uploads"
        )["QueueConfigurations"]
        same(notification["QueueArn"], source["QueueArn"])


def check_scaling(name, options):
    client = aws("application-autoscaling")
    service = f"service/{'shared' if 'cluster' in options else name}/{name}"
    [target] = client.describe_scalable_targets(
        ServiceNamespace="ecs", ResourceIds=[service]
    )["ScalableTargets"]
    same(target["MinCapacity"], 1 if "stream" in options else 0)
    policies = client.describe_scaling_policies(
        ServiceNamespace="ecs", ResourceId=service
    )["ScalingPolicies"]
    same(
        {policy["PolicyName"] for policy in policies},
        {"cpu"} if "stream" in options else {"backlog", "wake"},
    )


wanted = sys.argv[2:] or ["cloudformation", "terraform"]
if not set(wanted) <= {"cloudformation", "terraform"}:
    sys.exit("usage: tests/templates/deploy [cloudformation] [terraform]")
if "cloudformation" in wanted:
    with emulator("ministack"):
        cloudformation()
if "terraform" in wanted:
    with emulator("moto"):
        terraform()
