"""AWS's own Python clients, as the other end of a test: aws_peer.py ENDPOINT ACTION ARGUMENT..."""

import json
import sys

import boto3
import sqs_extended_client  # noqa: F401 (importing it extends boto3's SQS client)

endpoint, action, *arguments = sys.argv[1:]


def client(service):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(service, endpoint_url=endpoint, region_name="us-east-1", **keys)


def extended(bucket):
    sqs = client("sqs")
    sqs.large_payload_support = bucket
    sqs.s3_client = client("s3")
    return sqs


def send_large(queue_url, bucket):
    sqs = extended(bucket)
    for name, legacy in [("current", False), ("legacy", True)]:
        sqs.use_legacy_attribute = legacy
        body = json.dumps({"id": name, "padding": "x" * 300_000})
        sqs.send_message(QueueUrl=queue_url, MessageBody=body)


def receive_large(queue_url, bucket):
    reply = extended(bucket).receive_message(QueueUrl=queue_url, WaitTimeSeconds=5)
    sys.stdout.write(reply["Messages"][0]["Body"])


def publish(queue_arn):
    """Through a wrapped subscription, and a raw one that takes only kind=paid."""
    sns, name = client("sns"), queue_arn.split(":")[-1]
    fifo = name.endswith(".fifo")
    attributes = {"FifoTopic": "true"} if fifo else {}
    raw = {"RawMessageDelivery": "true", "FilterPolicy": json.dumps({"kind": ["paid"]})}
    for prefix, options, kinds in [("w", {}, ["paid"]), ("r", raw, ["other", "paid"])]:
        topic = sns.create_topic(Name=prefix + name, Attributes=attributes)["TopicArn"]
        sns.subscribe(
            TopicArn=topic, Protocol="sqs", Endpoint=queue_arn, Attributes=options
        )
        for kind in kinds:
            order = {"MessageGroupId": "g", "MessageDeduplicationId": prefix + kind}
            sns.publish(
                TopicArn=topic,
                Message='{"note": "café"}',
                MessageAttributes={
                    "kind": {"DataType": "String", "StringValue": kind},
                    "price": {"DataType": "Number", "StringValue": "1.5"},
                    "blob": {"DataType": "Binary", "BinaryValue": b"\x00\xff"},
                },
                **(order if fifo else {}),
            )


def upload(queue_arn, bucket, key):
    """The bucket notifies the queue directly, and through a topic."""
    s3, sns = client("s3"), client("sns")
    topic = sns.create_topic(Name=bucket)["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=queue_arn)
    targets = {
        "QueueConfigurations": [
            {"QueueArn": queue_arn, "Events": ["s3:ObjectCreated:*"]}
        ],
        "TopicConfigurations": [{"TopicArn": topic, "Events": ["s3:ObjectRemoved:*"]}],
    }
    s3.put_bucket_notification_configuration(
        Bucket=bucket, NotificationConfiguration=targets
    )
    s3.put_object(Bucket=bucket, Key=key, Body=b"x")
    s3.delete_object(Bucket=bucket, Key=key)


globals()[action](*arguments)
