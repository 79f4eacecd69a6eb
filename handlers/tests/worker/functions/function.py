"""Ordinary Lambda functions, for AWS's own runtime client to run."""

import base64
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)

if os.path.exists(os.environ.get("OUTAGE", "")):
    raise ConnectionError("the database is down")

processor = BatchProcessor(event_type=EventType.SQS)


def note(line):
    with open("function.log", "a") as log:
        log.write(f"{line}\n")


def obey(record):
    if record.body == "fail":
        raise ValueError("told to fail")
    note(record.body)


def powertools(event, context):
    assert context.get_remaining_time_in_millis() > 0 and context.function_name
    return process_partial_response(event, obey, processor, context)


def unruly(event, context):
    """Misbehaves as told at a message's first receive."""
    message = event["Records"][0]
    order = message["body"]
    if message["attributes"]["ApproximateReceiveCount"] != "1":
        note(order)
    elif order == "crash":
        os._exit(3)
    elif order == "overrun":
        note(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
        time.sleep(600)
    elif order == "oversize":
        return "x" * (7 << 20)
    elif order == "raise":
        raise KeyError(order)


def windows(event, context):
    seen = event["state"].get("seen", "")
    if event["isFinalInvokeForWindow"]:
        note(seen)
    data = (base64.b64decode(r["kinesis"]["data"]).decode() for r in event["Records"])
    return {"state": {"seen": seen + "".join(data)}}


def changes(event, context):
    from aws_lambda_powertools.utilities.batch import (
        BatchProcessor,
        EventType,
        process_partial_response,
    )

    def handle(record):
        assert record.event_name.name == "INSERT" and record.dynamodb.keys["id"]
        assert record.dynamodb.new_image["cents"] >= 0

    return process_partial_response(
        event, handle, BatchProcessor(EventType.DynamoDBStreams), context
    )


def scratch(event, context):
    """Leaves a file at a fixed path, as a function may in Lambda, and reads it back."""
    body = event["Records"][0]["body"]
    began = time.time()
    paths = [Path("/tmp", os.environ["FILE"]), Path(tempfile.gettempdir(), "own.txt")]
    for path in paths:
        path.write_text(body)
    time.sleep(0.3)
    kept = [path.read_text() == body for path in paths]
    note(
        json.dumps({"kept": kept, "process": os.getpid(), "span": [began, time.time()]})
    )


def describe(event, context):
    import boto3

    return {
        "name": context.function_name,
        "version": context.function_version,
        "arn": context.invoked_function_arn,
        "memory": context.memory_limit_in_mb,
        "region": boto3.client("sqs").meta.region_name,
        "folder": os.getcwd(),
        "env": dict(os.environ),
    }


def patient(event, context):
    """Waits for the file that the body names."""
    body = event["Records"][0]["body"]
    note(f"began {body}")
    while not os.path.exists(body):
        time.sleep(0.02)
    note(f"ended {body}")
