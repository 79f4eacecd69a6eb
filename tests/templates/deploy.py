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

from cases import ACCOUNT, CASES, IMAGE, MISTAKES, POLICY, chosen, settings
from cfnlint.decode import cfn_yaml
from checks import aws, check, check_scaling, check_storage, queue, same

HOME = Path(sys.argv[1])
TEMPLATES = Path(__file__).resolve().parents[2] / "templates"
# These cases are first deployed from the release's templates, and then updated.
RELEASE = "7b17cd1"
UPDATED = {"plain": set(), "ordered": {"fifo", "long", "cluster"}}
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
    topic = aws("sns").create_topic(Name="events")["TopicArn"]
    for name in ["payments", "payments-failed"]:
        aws("sqs").create_queue(QueueName=name)
    policies = [
        aws("iam").create_policy(PolicyName=name, PolicyDocument=POLICY)["Policy"][
            "Arn"
        ]
        for name in ["a", "b"]
    ]
    return vpc, subnet, stream, topic, policies


def released():
    """Returns a folder with the release's templates."""
    folder = HOME / RELEASE
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(
        ["git", "archive", RELEASE, "templates"], cwd=TEMPLATES.parent
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "templates"


@contextlib.contextmanager
def keeping_messages():
    """Leaves a message in each queue that is to be updated, and finds it there afterwards."""
    names = ["plain", "plain-dead", "ordered.fifo", "ordered-dead.fifo"]
    for name in names:
        fifo = (
            {"MessageGroupId": "a", "MessageDeduplicationId": "a"}
            if name.endswith(".fifo")
            else {}
        )
        aws("sqs").send_message(QueueUrl=queue(name)[0], MessageBody=name, **fifo)
    yield
    for name in names:
        reply = aws("sqs").receive_message(QueueUrl=queue(name)[0])
        same([message["Body"] for message in reply.get("Messages", [])], [name])


def cloudformation():
    vpc, subnet, stream, topic, policies = existing()
    client = aws("cloudformation")

    def deploy(action, templates, name, options):
        template = cfn_yaml.load(templates / "cloudformation/worker.yaml")
        # ministack has no Application Auto Scaling.
        for resource in ["Tasks", "TrackCpu", "TrackBacklog", "Wake", "WakeAlarm"]:
            del template["Resources"][resource]
        given = {"Image": IMAGE, "VpcId": vpc, "Subnets": subnet}
        given |= chosen(options, settings(stream, topic, policies), "cloudformation")
        getattr(client, f"{action}_stack")(
            StackName=name,
            TemplateBody=json.dumps(template),
            Parameters=[
                {"ParameterKey": key, "ParameterValue": value}
                for key, value in given.items()
            ],
            Capabilities=["CAPABILITY_IAM"],
        )
        client.get_waiter(f"stack_{action}_complete").wait(
            StackName=name, WaiterConfig={"Delay": 1}
        )

    for name, options in UPDATED.items():
        deploy("create", released(), name, options)
    with keeping_messages():
        for name, options in CASES.items():
            deploy("update" if name in UPDATED else "create", TEMPLATES, name, options)
            check(name, options, topic, policies)
            print(f"CloudFormation: {name} is as expected", flush=True)


def terraform():
    vpc, subnet, stream, topic, policies = existing()
    root, plugins = HOME / "root", HOME / "tofu/plugins"
    shutil.rmtree(root, ignore_errors=True)
    # The packaged provider is filed under a fuller address than the one that OpenTofu assumes.
    address = next(plugins.glob("*/hashicorp/aws")).relative_to(plugins)
    provider = {"terraform": {"required_providers": {"aws": {"source": str(address)}}}}
    common = {"source": "./worker", "image": IMAGE, "vpc_id": vpc, "subnets": [subnet]}
    # S3 Control puts the account before the host. As the proxy, moto gets those calls too.
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    routes = {
        "s3_use_path_style": True,
        "http_proxy": endpoint,
        "https_proxy": endpoint,
        "no_proxy": "127.0.0.1",
    }

    def tofu(*arguments, fails=False):
        done = subprocess.run(
            [HOME / "tofu/bin/tofu", *arguments],
            cwd=root,
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
        if bool(done.returncode) != fails:
            sys.exit(f"{done.stdout}\ntofu {arguments[0]} exited {done.returncode}")
        print(f"tofu {arguments[0]} {'refused' if fails else 'passed'}", flush=True)
        return done.stdout

    def configure(templates, inputs):
        shutil.rmtree(root / "worker", ignore_errors=True)
        shutil.copytree(templates / "terraform", root / "worker")
        (root / "worker/provider_override.tf.json").write_text(json.dumps(provider))
        modules = {
            name: common | {"name": name} | given for name, given in inputs.items()
        }
        main = provider | {"provider": {"aws": routes}, "module": modules}
        (root / "main.tf.json").write_text(json.dumps(main))
        tofu("init", f"-plugin-dir={plugins}")

    def apply(templates, cases):
        known = settings(stream, topic, policies)
        configure(
            templates,
            {
                name: chosen(options, known, "terraform")
                for name, options in cases.items()
            },
        )
        tofu("fmt", "-check", "-diff", "worker")
        tofu("apply", "-auto-approve", "-input=false", "-parallelism=30")

    # Checks that compare two variables run only once those of single variables have passed.
    left = {message: given for _, given, message in MISTAKES}
    while left:
        configure(
            TEMPLATES, {f"bad{n}": given for n, given in enumerate(left.values())}
        )
        report = tofu("plan", "-json", "-input=false", fails=True)
        refused = [message for message in left if message in report]
        assert refused, f"not refused: {list(left.values())}"
        left = {message: left[message] for message in left if message not in refused}

    apply(released(), UPDATED)
    with keeping_messages():
        apply(TEMPLATES, CASES)
    for name, options in CASES.items():
        check(name, options, topic, policies)
        # ministack keeps neither of these.
        check_scaling(name, options)
        check_storage(name, options)
        print(f"Terraform: {name} is as expected", flush=True)


wanted = sys.argv[2:] or ["cloudformation", "terraform"]
if not set(wanted) <= {"cloudformation", "terraform"}:
    sys.exit("usage: tests/templates/deploy [cloudformation] [terraform]")
if "cloudformation" in wanted:
    with emulator("ministack"):
        cloudformation()
if "terraform" in wanted:
    with emulator("moto"):
        terraform()
