"""Writes one KPL aggregate, made by AWS's own library, of each KEY DATA pair in the arguments."""

import sys

from aws_kinesis_agg.aggregator import RecordAggregator

aggregator = RecordAggregator()
for key, data in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
    aggregator.add_user_record(key, data.encode())
sys.stdout.buffer.write(aggregator.clear_and_get().get_contents()[2])
