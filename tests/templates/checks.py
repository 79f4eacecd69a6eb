"""What a deployment must have made, read back from the emulator."""

import json
import os

import boto3
from cases import (
    ACCOUNT,
    DEAD_LETTER_KEY,
    ENVIRONMENT_FILE,
    PARAMETER,
    POLICY,
    SECRET,
    SECRET_KEY,
    SECRETS,
    SOURCE_KEY,
    VARIABLES,
)


def aws(service):
    return boto3.client(service, endpoint_url=os.environ["AWS_ENDPOINT_URL"])


def same(found, wanted):
    assert found == wanted, f"found {found!r}, wanted {wanted!r}"


def queue(name):
    url = aws("sqs").get_queue_url(QueueName=name)["QueueUrl"]
    return url, aws("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])[
        "Attributes"
    ]


def listed(value):
    return value if isinstance(value, list) else [value]


def policy(role_arn, name):
    document = aws("iam").get_role_policy(
        RoleName=role_arn.split("/")[-1], PolicyName=name
    )["PolicyDocument"]
    return json.loads(document) if isinstance(document, str) else document


def grants(role_arn, name):
    """Maps each action of one of a role's policies to its resources."""
    allowed = {}
    for statement in policy(role_arn, name)["Statement"]:
        for action in listed(statement["Action"]):
            allowed.setdefault(action, set()).update(listed(statement["Resource"]))
    return allowed


def task_definition(arn):
    """ministack keeps CloudFormation's capitals in nested keys, and the client drops those. This reads the reply itself."""
    ecs, replies = aws("ecs"), []
    ecs.meta.events.register(
        "after-call", lambda http_response, **_: replies.append(http_response.text)
    )
    ecs.describe_task_definition(taskDefinition=arn)
    return json.loads(
        replies[0],
        object_pairs_hook=lambda pairs: {
            key[0].lower() + key[1:]: value for key, value in pairs
        },
    )["taskDefinition"]


def check_function(task, variables, options, policies):
    """Variables, secrets and the function's own permissions."""
    [container] = task["containerDefinitions"]
    start = grants(task["executionRoleArn"], "start")
    secrets = {
        each["name"]: each["valueFrom"] for each in container.get("secrets") or []
    }
    files = [each["value"] for each in container.get("environmentFiles") or []]
    assert not container.get("readonlyRootFilesystem")
    for name in ["SHUTDOWN_GRACE", "SCALE_IN_PROTECTION", "EMF_NAMESPACE"]:
        same(variables[f"POLLWRIGHT_{name}"], variables[name])
    more = {
        action: resources
        for action, resources in start.items()
        if not action.startswith(("ecr:", "logs:"))
    }
    if "function" not in options:
        same(
            (secrets, files, more, variables["CONCURRENCY"]),
            ({}, [], {}, "10"),
        )
        return

    same({name: variables[name] for name in VARIABLES}, VARIABLES)
    same(
        (secrets, files, variables["CONCURRENCY"]),
        (SECRETS, [ENVIRONMENT_FILE], "1"),
    )
    same(
        more,
        {
            "secretsmanager:GetSecretValue": {SECRET, PARAMETER},
            "ssm:GetParameters": {SECRET, PARAMETER},
            "kms:Decrypt": {SECRET_KEY},
            "s3:GetObject": {ENVIRONMENT_FILE},
            "s3:GetBucketLocation": {"arn:aws:s3:::settings"},
        },
    )
    same(policy(task["taskRoleArn"], "handler"), json.loads(POLICY))
    attached = aws("iam").list_attached_role_policies(
        RoleName=task["taskRoleArn"].split("/")[-1]
    )
    same(sorted(each["PolicyArn"] for each in attached["AttachedPolicies"]), policies)


def check_workers_alarms(alarms, namespace, options):
    """The worker publishes these metrics with no dimension."""
    wanted = {
        "breaker": "BreakerOpen",
        "failing": "AllFailed",
        "retention": "RetentionUsed",
    }
    if "stream" in options:
        wanted |= {"age": "StreamLag", "data-loss": "DataLosses"}
    own = {
        name: alarm
        for name, alarm in alarms.items()
        if alarm.get("Namespace") == namespace
    }
    same({name: alarm["MetricName"] for name, alarm in own.items()}, wanted)
    assert not any(alarm.get("Dimensions") for alarm in own.values())


def check(name, options, topic, policies):
    ecs, cluster = aws("ecs"), "shared" if "cluster" in options else name
    [service] = ecs.describe_services(
        cluster=cluster, services=ecs.list_services(cluster=cluster)["serviceArns"]
    )["services"]
    same(service.get("launchType") == "FARGATE", "spot" not in options)
    task = task_definition(service["taskDefinition"])
    [container] = task["containerDefinitions"]
    variables = {each["name"]: each["value"] for each in container["environment"]}
    assert container["stopTimeout"] > int(variables["SHUTDOWN_GRACE"].removesuffix("s"))
    same(container["stopTimeout"], 120 if options & {"spot", "long"} else 30)
    same(container["healthCheck"]["command"], ["CMD", "/app/worker", "--probe"])
    same(variables["HANDLER_TIMEOUT"], "8h" if "long" in options else "15m")
    same(variables["SCALE_IN_PROTECTION"], "true" if "long" in options else "false")
    [logs] = aws("logs").describe_log_groups(logGroupNamePrefix=f"/ecs/{name}")[
        "logGroups"
    ]
    same(logs["retentionInDays"], 30)

    allowed = grants(task["taskRoleArn"], "consume")
    assert not any("*" in resources for resources in allowed.values())
    same(
        allowed.get("kms:Decrypt"),
        {SOURCE_KEY, DEAD_LETTER_KEY} if "kept" in options else None,
    )
    same(
        allowed.get("kms:GenerateDataKey"),
        {DEAD_LETTER_KEY} if "kept" in options else None,
    )
    check_function(task, variables, options, policies)
    same("ecs:UpdateTaskProtection" in allowed, "long" in options)
    same("kinesis:GetRecords" in allowed, "stream" in options)
    same(
        grants(task["executionRoleArn"], "start")["ecr:BatchGetImage"],
        {f"arn:aws:ecr:us-east-1:{ACCOUNT}:repository/team/worker"},
    )

    suffix = ".fifo" if "fifo" in options else ""
    dead_name = "payments-failed" if "kept" in options else f"{name}-dead{suffix}"
    _, dead = queue(dead_name)
    if "kept" in options:
        same(aws("sqs").list_queues(QueueNamePrefix=name).get("QueueUrls", []), [])
        same(variables["DEAD_LETTER"], dead["QueueArn"])
    else:
        same(dead["MessageRetentionPeriod"], "1209600")
    same(allowed["sqs:SendMessage"], {dead["QueueArn"]})
    alarms = aws("cloudwatch").describe_alarms(AlarmNamePrefix=name)["MetricAlarms"]
    alarms = {alarm["AlarmName"].removeprefix(f"{name}-"): alarm for alarm in alarms}
    same(alarms["dead-letters"]["Dimensions"][0]["Value"], dead_name)
    check_workers_alarms(alarms, variables["EMF_NAMESPACE"], options)

    if "stream" in options:
        table = aws("dynamodb").describe_table(TableName=variables["LEASE_TABLE"])[
            "Table"
        ]
        same(
            {key["KeyType"]: key["AttributeName"] for key in table["KeySchema"]},
            {"HASH": "scope", "RANGE": "id"},
        )
        same(allowed["dynamodb:PutItem"], {table["TableArn"]})
        same(allowed["kinesis:GetRecords"], {variables["SOURCE"]})
        same(variables["DEAD_LETTER"], dead["QueueArn"])
        return

    source_name = "payments" if "queue" in options else name + suffix
    url, source = queue(source_name)
    same(allowed["sqs:ReceiveMessage"], {source["QueueArn"]})
    same(allowed["sqs:GetQueueUrl"], {source["QueueArn"], dead["QueueArn"]})
    same(alarms["age"]["Dimensions"], [{"Name": "QueueName", "Value": source_name}])
    if "queue" in options:
        same(variables["SOURCE"], source_name)
        assert not source.get("RedrivePolicy") and not source.get("Policy")
        return

    same(variables["SOURCE"], url)
    redrive = json.loads(source["RedrivePolicy"])
    same(
        (redrive["deadLetterTargetArn"], int(redrive["maxReceiveCount"])),
        (dead["QueueArn"], 100),
    )
    if "fifo" in options:
        same(
            (source["DeduplicationScope"], source["FifoThroughputLimit"]),
            ("messageGroup", "perMessageGroupId")
            if "fast" in options
            else ("queue", "perQueue"),
        )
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
    for each in policies:
        if each["PolicyName"] == "backlog":
            tracking = each["TargetTrackingScalingPolicyConfiguration"]
            same(tracking["TargetValue"], 10 if options & {"long", "function"} else 100)
            metrics = tracking["CustomizedMetricSpecification"]["Metrics"]
            [visible] = [metric for metric in metrics if metric["Id"] == "visible"]
            [dimension] = visible["MetricStat"]["Metric"]["Dimensions"]
            same(
                dimension["Value"].removesuffix(".fifo"),
                "payments" if "queue" in options else name,
            )


def check_storage(name, options):
    storage = task_definition(name).get("ephemeralStorage") or {}
    same(storage.get("sizeInGiB"), 50 if "function" in options else None)
