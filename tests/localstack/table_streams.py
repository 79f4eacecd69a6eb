"""Makes LocalStack 4.14.0's DynamoDB Streams behave as AWS documents them, where the tests depend on it.

LocalStack keeps a table's changes in the Kinesis stream `__ddb_stream_TABLE`. Splitting a shard of that
stream splits the table's.
"""

import functools

from localstack.services.dynamodb import provider as tables
from localstack.services.dynamodbstreams import dynamodbstreams_api as registry
from localstack.services.dynamodbstreams.provider import DynamoDBStreamsProvider


def forward_on_one_thread():
    """With its usual ten, two changes of one item can swap places."""
    initialise = tables.EventForwarder.__init__
    tables.EventForwarder.__init__ = lambda forwarder: initialise(
        forwarder, num_thread=1
    )


def after(provider, action, correct):
    """Passes each reply of an action through `correct`."""
    answer = getattr(provider, action)

    # LocalStack finds its handlers by the attributes that this copies.
    @functools.wraps(answer)
    def corrected(self, context, *arguments, **options):
        return correct(answer(self, context, *arguments, **options), context)

    setattr(provider, action, corrected)


def with_stream(reply, context):
    """dynalite, which holds the tables, has no streams."""
    stream = registry.get_stream_for_table(
        context.account_id, context.region, reply["Table"]["TableArn"]
    )
    if stream:
        specification = {
            "StreamEnabled": True,
            "StreamViewType": stream["StreamViewType"],
        }
        reply["Table"].update(
            LatestStreamArn=stream["StreamArn"], StreamSpecification=specification
        )
    return reply


def with_listed_parents(reply, _context):
    """A parent is named by its id in Kinesis, which is not the one that it is listed under."""
    shards = reply["StreamDescription"]["Shards"]
    listed_as = {
        registry.kinesis_shard_id(shard["ShardId"]): shard["ShardId"]
        for shard in shards
    }
    for shard in shards:
        if shard.get("ParentShardId") in listed_as:
            shard["ParentShardId"] = listed_as[shard["ParentShardId"]]
    return reply


def without_dead_iterator(reply, _context):
    """At a shard's end, Kinesis's missing iterator is written out as the word None."""
    has_ended = reply["NextShardIterator"].rpartition("|")[2] == "None"
    return {"Records": reply["Records"]} if has_ended else reply


def apply():
    forward_on_one_thread()
    after(tables.DynamoDBProvider, "describe_table", with_stream)
    after(DynamoDBStreamsProvider, "describe_stream", with_listed_parents)
    after(DynamoDBStreamsProvider, "get_records", without_dead_iterator)
