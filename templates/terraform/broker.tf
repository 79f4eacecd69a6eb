locals {
  # Either instance of an ActiveMQ pair may be the active one. In a sum, a missing value is zero.
  activemq_instances = {
    for id, suffix in local.activemq_suffixes : id => try({ Broker = "${var.broker.name}-${suffix}", Queue = var.broker.queue }, {})
  }
  activemq_suffixes = { first = 1, second = 2 }
  activemq_metrics = {
    for name in ["QueueSize", "ConsumerCount"] : name => {
      for id, of in local.activemq_instances : id => { namespace = "AWS/AmazonMQ", name = name, stat = "Maximum", of = of }
    }
  }
  # Amazon MQ has no metrics for a queue on RabbitMQ 4, so the workers report these.
  rabbitmq_metrics = {
    ready = { namespace = local.namespace, name = "Backlog", stat = "Maximum", of = {} }
    held  = { namespace = local.namespace, name = "RecordsHeld", stat = "Sum", of = {} }
    # Only a connected worker reports the backlog.
    reports = { namespace = local.namespace, name = "Backlog", stat = "SampleCount", of = {} }
  }

  # Each figure is the sum of its metrics.
  engines = {
    RabbitMQ = {
      port    = 5671
      backlog = { ready = local.rabbitmq_metrics.ready, held = local.rabbitmq_metrics.held }
      waiting = { ready = local.rabbitmq_metrics.ready }
      readers = { reports = local.rabbitmq_metrics.reports }
    }
    ActiveMQ = {
      port    = 61614
      backlog = local.activemq_metrics.QueueSize
      waiting = local.activemq_metrics.QueueSize
      readers = local.activemq_metrics.ConsumerCount
    }
  }
  engine = one([for broker in var.broker[*] : local.engines[broker.engine]])
}

resource "aws_vpc_security_group_ingress_rule" "broker" {
  count                        = one(var.broker[*].security_group) == null ? 0 : 1
  description                  = "The tasks of ${var.name}"
  security_group_id            = var.broker.security_group.id
  referenced_security_group_id = aws_security_group.this[0].id
  ip_protocol                  = "tcp"
  from_port                    = local.engine.port
  to_port                      = local.engine.port
}

locals {
  broker_alarms = {
    backlog = {
      description = "The broker's queue stays long"
      figure      = "waiting"
      comparison  = "GreaterThanThreshold"
      threshold   = var.max_backlog
      minutes     = 15
      if_missing  = "notBreaching"
    }
    disconnected = {
      description = "Nothing reads the broker's queue. The log has the reasons"
      figure      = "readers"
      comparison  = "LessThanThreshold"
      threshold   = 1
      minutes     = 5
      if_missing  = "breaching"
    }
  }
}

resource "aws_cloudwatch_metric_alarm" "broker" {
  for_each            = local.is_broker ? local.broker_alarms : {}
  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = each.value.description
  alarm_actions       = var.alarm_topic_arn[*]
  evaluation_periods  = each.value.minutes
  comparison_operator = each.value.comparison
  threshold           = each.value.threshold
  treat_missing_data  = each.value.if_missing
  metric_query {
    id          = "total"
    expression  = join(" + ", keys(local.engine[each.value.figure]))
    return_data = true
  }
  dynamic "metric_query" {
    for_each = local.engine[each.value.figure]
    content {
      id = metric_query.key
      metric {
        namespace   = metric_query.value.namespace
        metric_name = metric_query.value.name
        dimensions  = metric_query.value.of
        stat        = metric_query.value.stat
        period      = 60
      }
    }
  }
}
