locals {
  of_queue   = { QueueName = local.queue_name }
  of_service = { ClusterName = local.cluster, ServiceName = aws_ecs_service.this.name }
  queue_metrics = {
    visible  = { namespace = "AWS/SQS", name = "ApproximateNumberOfMessagesVisible", stat = "Maximum", of = local.of_queue }
    hidden   = { namespace = "AWS/SQS", name = "ApproximateNumberOfMessagesNotVisible", stat = "Maximum", of = local.of_queue }
    received = { namespace = "AWS/SQS", name = "NumberOfMessagesReceived", stat = "Sum", of = local.of_queue }
  }
  # Each task gives one sample a minute, which counts tasks without Container Insights.
  task_count = { namespace = "AWS/ECS", name = "CPUUtilization", stat = "SampleCount", of = local.of_service }

  backlog_metrics = local.is_broker ? local.engine.backlog : local.queue_metrics
  # Receives keep a queue's backlog above zero when messages finish too fast for the gauges to see them.
  backlog = local.is_broker ? join(" + ", keys(local.backlog_metrics)) : "visible + hidden + IF(received > 0, 1, 0)"
}

resource "aws_appautoscaling_target" "tasks" {
  service_namespace  = "ecs"
  scalable_dimension = "ecs:service:DesiredCount"
  resource_id        = "service/${local.cluster}/${aws_ecs_service.this.name}"
  min_capacity       = max(var.min_tasks, local.is_queue ? 0 : 1)
  max_capacity       = var.max_tasks
}

resource "aws_appautoscaling_policy" "cpu" {
  count              = local.is_stream ? 1 : 0
  name               = "cpu"
  policy_type        = "TargetTrackingScaling"
  service_namespace  = "ecs"
  scalable_dimension = aws_appautoscaling_target.tasks.scalable_dimension
  resource_id        = aws_appautoscaling_target.tasks.resource_id
  target_tracking_scaling_policy_configuration {
    target_value = 60
    predefined_metric_specification {
      predefined_metric_type = "ECSServiceAverageCPUUtilization"
    }
  }
}

# Either policy can add tasks, and both must agree to remove one.
resource "aws_appautoscaling_policy" "lag" {
  count              = var.table == null ? 0 : 1
  name               = "lag"
  policy_type        = "TargetTrackingScaling"
  service_namespace  = "ecs"
  scalable_dimension = aws_appautoscaling_target.tasks.scalable_dimension
  resource_id        = aws_appautoscaling_target.tasks.resource_id
  target_tracking_scaling_policy_configuration {
    target_value       = var.target_lag_seconds
    scale_out_cooldown = 300
    scale_in_cooldown  = 300
    customized_metric_specification {
      namespace   = local.namespace
      metric_name = "StreamLag"
      statistic   = "Maximum"
    }
  }
}

resource "aws_appautoscaling_policy" "backlog" {
  count              = local.is_stream ? 0 : 1
  name               = "backlog"
  policy_type        = "TargetTrackingScaling"
  service_namespace  = "ecs"
  scalable_dimension = aws_appautoscaling_target.tasks.scalable_dimension
  resource_id        = aws_appautoscaling_target.tasks.resource_id
  target_tracking_scaling_policy_configuration {
    target_value       = coalesce(var.backlog_per_task, var.long_jobs ? local.concurrency : (var.one_call_per_task ? 10 : 100))
    scale_out_cooldown = 120
    scale_in_cooldown  = 300
    customized_metric_specification {
      metrics {
        id          = "backlog"
        expression  = "(${local.backlog}) / tasks"
        return_data = true
      }
      dynamic "metrics" {
        for_each = merge(local.backlog_metrics, { tasks = local.task_count })
        content {
          id          = metrics.key
          return_data = false
          metric_stat {
            stat = metrics.value.stat
            metric {
              namespace   = metrics.value.namespace
              metric_name = metrics.value.name
              dynamic "dimensions" {
                for_each = metrics.value.of
                content {
                  name  = dimensions.key
                  value = dimensions.value
                }
              }
            }
          }
        }
      }
    }
  }
}

# With no tasks there is no backlog per task, so the first one needs its own policy.
resource "aws_appautoscaling_policy" "wake" {
  count              = local.is_queue ? 1 : 0
  name               = "wake"
  policy_type        = "StepScaling"
  service_namespace  = "ecs"
  scalable_dimension = aws_appautoscaling_target.tasks.scalable_dimension
  resource_id        = aws_appautoscaling_target.tasks.resource_id
  step_scaling_policy_configuration {
    adjustment_type = "ChangeInCapacity"
    cooldown        = 300
    step_adjustment {
      metric_interval_lower_bound = 0
      scaling_adjustment          = 1
    }
  }
}

resource "aws_cloudwatch_metric_alarm" "wake" {
  count               = local.is_queue ? 1 : 0
  alarm_name          = "${var.name}-wake"
  alarm_description   = "Messages wait and no task runs. This starts one, and needs no attention"
  alarm_actions       = [aws_appautoscaling_policy.wake[0].arn]
  comparison_operator = "GreaterThanThreshold"
  threshold           = 0
  # The latest minute's task sample may only be late.
  evaluation_periods = 2
  treat_missing_data = "notBreaching"
  metric_query {
    id          = "unserved"
    expression  = "IF(FILL(tasks, 0) == 0, visible, 0)"
    return_data = true
  }
  dynamic "metric_query" {
    for_each = { visible = local.queue_metrics.visible, tasks = local.task_count }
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
