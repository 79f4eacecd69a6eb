locals {
  image = regex("^(?P<account>\\d+)\\.dkr\\.ecr(?:-fips)?\\.(?P<region>[^.]+)[^/]+/(?P<repository>[^:@]+)", var.image)

  trust = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "ecs-tasks.amazonaws.com" }
      Action    = "sts:AssumeRole"
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })

  execution_grants = [
    # This action takes no resource.
    { Action = ["ecr:GetAuthorizationToken"], Resource = "*" },
    {
      Action   = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
      Resource = "arn:${local.partition}:ecr:${local.image.region}:${local.image.account}:repository/${local.image.repository}"
    },
    { Action = ["logs:CreateLogStream", "logs:PutLogEvents"], Resource = "${aws_cloudwatch_log_group.this.arn}:*" },
  ]

  # A grant with a null resource is left out.
  task_grants = [
    { Action = ["sqs:SendMessage", "sqs:GetQueueUrl"], Resource = aws_sqs_queue.dead_letter.arn },
    {
      Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"]
      Resource = one(aws_sqs_queue.source[*].arn)
    },
    {
      Action   = ["kinesis:DescribeStreamSummary", "kinesis:ListShards", "kinesis:GetShardIterator", "kinesis:GetRecords"]
      Resource = one(var.stream[*].arn)
    },
    {
      Action   = ["dynamodb:DescribeTable", "dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem"]
      Resource = one(aws_dynamodb_table.leases[*].arn)
    },
    { Action = ["s3:GetObject"], Resource = var.feed_bucket == null ? null : "${local.bucket_arn}/*" },
    {
      Action   = ["ecs:UpdateTaskProtection", "ecs:GetTaskProtection"]
      Resource = var.long_jobs ? "arn:${local.partition}:ecs:${local.region}:${local.account}:task/${local.cluster}/*" : null
    },
  ]
}

resource "aws_iam_role" "execution" {
  name               = "${var.name}-execution"
  assume_role_policy = local.trust
}

resource "aws_iam_role_policy" "execution" {
  name = "start"
  role = aws_iam_role.execution.name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for grant in local.execution_grants : merge(grant, { Effect = "Allow" })]
  })
}

resource "aws_iam_role" "task" {
  name               = "${var.name}-task"
  assume_role_policy = local.trust
}

resource "aws_iam_role_policy" "task" {
  name = "consume"
  role = aws_iam_role.task.name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for grant in local.task_grants : merge(grant, { Effect = "Allow" }) if grant.Resource != null]
  })
}

resource "aws_iam_role_policy_attachment" "handler" {
  count      = length(var.handler_policy_arns)
  role       = aws_iam_role.task.name
  policy_arn = var.handler_policy_arns[count.index]
}
