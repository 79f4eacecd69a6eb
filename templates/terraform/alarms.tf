resource "aws_cloudwatch_metric_alarm" "age" {
  alarm_name          = "${var.name}-age"
  alarm_description   = "The oldest unfinished record is too old"
  alarm_actions       = var.alarm_topic_arn[*]
  namespace           = local.is_queue ? "AWS/SQS" : local.namespace
  metric_name         = local.is_queue ? "ApproximateAgeOfOldestMessage" : "StreamLag"
  dimensions          = local.is_queue ? local.of_queue : { mapping = split("/", var.stream.arn)[1] }
  statistic           = "Maximum"
  period              = 60
  evaluation_periods  = 5
  comparison_operator = "GreaterThanThreshold"
  threshold           = coalesce(var.max_age_seconds, var.long_jobs ? 32400 : 1800)
  # An idle queue reports nothing. A stream's workers always report, unless they are down.
  treat_missing_data = local.is_queue ? "notBreaching" : "breaching"
}

resource "aws_cloudwatch_metric_alarm" "dead_letters" {
  alarm_name          = "${var.name}-dead-letters"
  alarm_description   = "The dead-letter queue is not empty"
  alarm_actions       = var.alarm_topic_arn[*]
  namespace           = "AWS/SQS"
  metric_name         = "ApproximateNumberOfMessagesVisible"
  dimensions          = { QueueName = aws_sqs_queue.dead_letter.name }
  statistic           = "Maximum"
  period              = 60
  evaluation_periods  = 1
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  treat_missing_data  = "notBreaching"
}
