"""The options that the tests deploy, and the mistakes that they expect refused, in both templates' words."""

import json

ACCOUNT = "123456789012"
PLACE = f"us-east-1:{ACCOUNT}"
IMAGE = f"{ACCOUNT}.dkr.ecr.us-east-1.amazonaws.com/team/worker:1"
SOURCE_KEY, DEAD_LETTER_KEY, SECRET_KEY = (
    f"arn:aws:kms:{PLACE}:key/{n}" for n in "123"
)
SECRET = f"arn:aws:secretsmanager:{PLACE}:secret:prod/db-AbC123"
PARAMETER = f"arn:aws:ssm:{PLACE}:parameter/prod/token"
SECRETS = {
    "DB": SECRET,
    "DB_PASSWORD": f"{SECRET}:password::",
    "TOKEN": PARAMETER,
    "OLD_DB": f"{SECRET}::AWSPREVIOUS:",
    "TOKEN_TOO": PARAMETER,
}
VARIABLES = {
    "URL": "https://a.test/?b=c,d",
    "EMPTY": "",
    "lower": "1",
    "JSON": '{"a": 1}',
    "STAGE": "prod",
}
ENVIRONMENT_FILE = "arn:aws:s3:::settings/prod/payments.env"
POLICY = json.dumps(
    {
        "Version": "2012-10-17",
        "Statement": [
            {
                "Effect": "Allow",
                "Action": "dynamodb:GetItem",
                "Resource": f"arn:aws:dynamodb:{PLACE}:table/charges",
            }
        ],
    }
)

CASES = {
    "plain": set(),
    "fed": {"topic", "bucket", "spot"},
    "ordered": {"fifo", "long", "cluster"},
    "fast": {"fifo", "fast"},
    "stream": {"stream"},
    "function": {"queue", "kept", "function"},
    "migrated": {"stream", "kept"},
}


def numbered(kind, field, values):
    parameters = {}
    for n, (name, value) in enumerate(values.items(), 1):
        parameters |= {f"{kind}{n}Name": name, f"{kind}{n}{field}": value}
    return parameters


def settings(stream, topic, policies):
    """Each option, as CloudFormation's parameters and as Terraform's variables."""
    return {
        "topic": ({"FeedTopicArn": topic}, {"feed_topic": {"arn": topic}}),
        "bucket": (
            {"FeedBucket": "uploads", "CreateFeedBucket": "true"},
            {"feed_bucket": {"name": "uploads", "create": True}},
        ),
        "spot": ({"Spot": "true"}, {"spot": True}),
        "fifo": ({"Fifo": "true"}, {"fifo": True}),
        "fast": ({"HighThroughput": "true"}, {"high_throughput": True}),
        "long": ({"LongJobs": "true"}, {"long_jobs": True}),
        "cluster": ({"ClusterName": "shared"}, {"cluster": {"name": "shared"}}),
        "stream": ({"StreamArn": stream}, {"stream": {"arn": stream}}),
        "queue": ({"QueueName": "payments"}, {"queue": {"name": "payments"}}),
        "kept": (
            {
                "DeadLetterQueueName": "payments-failed",
                "SourceKeyArn": SOURCE_KEY,
                "DeadLetterKeyArn": DEAD_LETTER_KEY,
            },
            {
                "dead_letter_queue": {"name": "payments-failed"},
                "source_key_arn": SOURCE_KEY,
                "dead_letter_key_arn": DEAD_LETTER_KEY,
            },
        ),
        "function": (
            {
                "OneCallPerTask": "true",
                "EphemeralStorage": "50",
                "EnvironmentFileArn": ENVIRONMENT_FILE,
                "SecretKeyArns": SECRET_KEY,
                "HandlerPolicyArn": ",".join(policies),
                "HandlerPolicy": POLICY,
                **numbered("Variable", "Value", VARIABLES),
                **numbered("Secret", "Arn", SECRETS),
            },
            {
                "one_call_per_task": True,
                "ephemeral_storage": 50,
                "environment_file_arn": ENVIRONMENT_FILE,
                "secret_key_arns": [SECRET_KEY],
                "handler_policy_arns": policies,
                "handler_policy": {"json": POLICY},
                "environment": VARIABLES,
                "secrets": SECRETS,
            },
        ),
    }


def chosen(options, known, tool):
    side = ["cloudformation", "terraform"].index(tool)
    return {
        key: value for option in options for key, value in known[option][side].items()
    }


STREAM = f"arn:aws:kinesis:{PLACE}:stream/clicks"
ALIAS = f"arn:aws:kms:{PLACE}:alias/orders"
KEPT = {"QueueName": "a", "DeadLetterQueueName": "b"}
KEPT_TF = {"queue": {"name": "a"}, "dead_letter_queue": {"name": "b"}}
# CloudFormation's parameters, Terraform's variables, and a part of Terraform's message.
MISTAKES = [
    (KEPT | {"StreamArn": STREAM}, KEPT_TF | {"stream": {"arn": STREAM}}, "not both"),
    ({"QueueName": "a"}, {"queue": {"name": "a"}}, "queue needs dead_letter_queue"),
    (
        KEPT | {"FeedBucket": "c"},
        KEPT_TF | {"feed_bucket": {"name": "c"}},
        "are for a new queue",
    ),
    (
        KEPT | {"QueueName": f"arn:aws:sqs:{PLACE}:a"},
        KEPT_TF | {"queue": {"name": f"arn:aws:sqs:{PLACE}:a"}},
        "not its ARN",
    ),
    (
        KEPT | {"SourceKeyArn": ALIAS},
        KEPT_TF | {"source_key_arn": ALIAS},
        "through an alias",
    ),
    (
        {"DeadLetterQueueName": "b"},
        {"dead_letter_queue": {"name": "b"}},
        "dead_letter_queue needs stream",
    ),
    (
        {"SourceKeyArn": SOURCE_KEY},
        {"source_key_arn": SOURCE_KEY},
        "source_key_arn needs",
    ),
    (
        {"DeadLetterKeyArn": SOURCE_KEY},
        {"dead_letter_key_arn": SOURCE_KEY},
        "dead_letter_key_arn needs",
    ),
    ({"HighThroughput": "true"}, {"high_throughput": True}, "needs fifo"),
    (
        {"Secret1Name": "A", "Secret1Arn": "prod/db"},
        {"secrets": {"A": "prod/db"}},
        "the full ARN",
    ),
    (
        {"EnvironmentFileArn": "s3://a/b.env"},
        {"environment_file_arn": "s3://a/b.env"},
        "ends in .env",
    ),
]
