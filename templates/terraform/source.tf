locals {
  is_stream   = var.stream != null || var.table != null
  is_broker   = var.broker != null
  is_queue    = !local.is_stream && !local.is_broker
  makes_queue = local.is_queue && var.queue == null
  source      = one(concat(aws_sqs_queue.source[*].url, var.queue[*].name, var.stream[*].arn, var.table[*].stream_arn, var.broker[*].queue))

  sqs_arn          = "arn:${local.partition}:sqs:${local.region}:${local.account}"
  queue_name       = local.makes_queue ? aws_sqs_queue.source[0].name : one(var.queue[*].name)
  queue_arn        = var.queue == null ? one(aws_sqs_queue.source[*].arn) : "${local.sqs_arn}:${var.queue.name}"
  dead_letter_name = var.dead_letter_queue == null ? aws_sqs_queue.dead_letter[0].name : var.dead_letter_queue.name
  dead_letter_arn  = var.dead_letter_queue == null ? aws_sqs_queue.dead_letter[0].arn : "${local.sqs_arn}:${var.dead_letter_queue.name}"

  suffix     = var.fifo ? ".fifo" : ""
  bucket_arn = var.feed_bucket == null ? null : "arn:${local.partition}:s3:::${var.feed_bucket.name}"
  feeds = merge(
    var.feed_topic == null ? {} : { sns = { "aws:SourceArn" = var.feed_topic.arn } },
    # A bucket's ARN names no account, and anyone can take a name that falls free.
    var.feed_bucket == null ? {} : { s3 = { "aws:SourceArn" = local.bucket_arn, "aws:SourceAccount" = local.account } },
  )
}

resource "aws_sqs_queue" "dead_letter" {
  count                     = var.dead_letter_queue == null ? 1 : 0
  name                      = "${var.name}-dead${local.suffix}"
  fifo_queue                = var.fifo
  message_retention_seconds = 1209600
  max_message_size          = 1048576
  sqs_managed_sse_enabled   = true
}

resource "aws_sqs_queue" "source" {
  count                 = local.makes_queue ? 1 : 0
  name                  = "${var.name}${local.suffix}"
  fifo_queue            = var.fifo
  deduplication_scope   = var.fifo ? (var.high_throughput ? "messageGroup" : "queue") : null
  fifo_throughput_limit = var.fifo ? (var.high_throughput ? "perMessageGroupId" : "perQueue") : null
  # The worker extends this while it runs, so it only sets how soon a crash is retried.
  visibility_timeout_seconds = 60
  max_message_size           = 1048576
  sqs_managed_sse_enabled    = true
  redrive_policy = jsonencode({
    deadLetterTargetArn = local.dead_letter_arn
    maxReceiveCount     = var.max_receive_count
  })
}

resource "aws_sqs_queue_policy" "feeds" {
  count     = var.feed_topic == null && var.feed_bucket == null ? 0 : 1
  queue_url = aws_sqs_queue.source[0].url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for service, source in local.feeds : {
      Effect    = "Allow"
      Principal = { Service = "${service}.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = aws_sqs_queue.source[0].arn
      Condition = { StringEquals = source }
    }]
  })
}

resource "aws_sns_topic_subscription" "feed" {
  count      = var.feed_topic == null ? 0 : 1
  topic_arn  = var.feed_topic.arn
  protocol   = "sqs"
  endpoint   = aws_sqs_queue.source[0].arn
  depends_on = [aws_sqs_queue_policy.feeds]
}

resource "aws_s3_bucket" "feed" {
  count  = (var.feed_bucket == null ? false : var.feed_bucket.create) ? 1 : 0
  bucket = var.feed_bucket.name
}

# This replaces all of a bucket's notifications, so an existing bucket is left to its owner.
resource "aws_s3_bucket_notification" "feed" {
  count  = length(aws_s3_bucket.feed)
  bucket = aws_s3_bucket.feed[0].id
  queue {
    queue_arn = aws_sqs_queue.source[0].arn
    events    = ["s3:ObjectCreated:*"]
  }
  depends_on = [aws_sqs_queue_policy.feeds]
}

resource "aws_dynamodb_table" "leases" {
  count        = local.is_stream ? 1 : 0
  name         = "${var.name}-leases"
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "scope"
  range_key    = "id"
  attribute {
    name = "scope"
    type = "S"
  }
  attribute {
    name = "id"
    type = "S"
  }
}
