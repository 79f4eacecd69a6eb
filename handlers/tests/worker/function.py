"""Ordinary Lambda functions, for AWS's own runtime client to run."""

import base64
import os
import subprocess
import time

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)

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
