variable "name" {
  description = "Names the service, the queues and the rest. For a stream, also the consumer"
  type        = string
  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,49}$", var.name))
    error_message = "Use up to 50 letters, digits and hyphens, starting with a letter."
  }
}

variable "image" {
  description = "An image in a private ECR repository"
  type        = string
  validation {
    condition     = can(regex("^\\d{12}\\.dkr\\.ecr(-fips)?\\.[^/]+/.+", var.image))
    error_message = "The image must be in a private ECR repository."
  }
}

variable "vpc_id" {
  type = string
}

variable "subnets" {
  type = list(string)
}

variable "security_groups" {
  description = "Empty makes one that admits nothing"
  type        = list(string)
  default     = []
}

variable "public_ip" {
  type    = bool
  default = false
}

# What exists already comes as an object. Whether that is null is known when planning, even if the
# name or ARN inside it belongs to a resource that the same apply creates.
variable "cluster" {
  description = "An existing cluster. Null makes one"
  type        = object({ name = string })
  default     = null
}

variable "stream" {
  description = "An existing stream. Null makes a queue"
  type        = object({ arn = string })
  default     = null
  validation {
    condition     = var.stream == null || (!var.fifo && var.feed_topic == null && var.feed_bucket == null)
    error_message = "fifo, feed_topic and feed_bucket are for queues; leave them out with stream."
  }
}

variable "feed_topic" {
  description = "An SNS topic to subscribe the queue to"
  type        = object({ arn = string })
  default     = null
}

variable "feed_bucket" {
  description = "A bucket that may notify the queue. With create, the module makes it and its notification"
  type        = object({ name = string, create = optional(bool, false) })
  default     = null
  validation {
    condition     = var.feed_bucket == null || !var.fifo
    error_message = "S3 cannot notify a FIFO queue."
  }
}

variable "fifo" {
  type    = bool
  default = false
}

variable "max_receive_count" {
  description = "A backstop. SQS counts every receive, so keep it well above the worker's max_attempts"
  type        = number
  default     = 100
  validation {
    condition     = var.max_receive_count >= 5 && var.max_receive_count <= 1000
    error_message = "Use 5 to 1000. SQS counts every receive, so with fewer a few deploys can dead-letter a good message."
  }
}

variable "cpu" {
  type    = number
  default = 256
}

variable "memory" {
  type    = number
  default = 512
}

variable "architecture" {
  description = "X86_64 or ARM64, as the image was built"
  type        = string
  default     = "X86_64"
}

variable "spot" {
  type    = bool
  default = false
}

variable "long_jobs" {
  description = "Protects busy tasks from scale-in, and lengthens the timeouts"
  type        = bool
  default     = false
}

variable "concurrency" {
  type    = number
  default = 10
}

variable "handler_timeout" {
  description = "Null is 15m, or 8h for long jobs"
  type        = string
  default     = null
}

variable "min_tasks" {
  description = "A stream keeps at least one"
  type        = number
  default     = 0
}

variable "max_tasks" {
  type    = number
  default = 10
  validation {
    condition     = var.max_tasks >= max(1, var.min_tasks)
    error_message = "max_tasks must be at least 1, and at least min_tasks."
  }
}

variable "backlog_per_task" {
  description = "Null is 100, or concurrency for long jobs"
  type        = number
  default     = null
}

variable "max_age_seconds" {
  description = "Null is 30 minutes, or 9 hours for long jobs"
  type        = number
  default     = null
}

variable "alarm_topic_arn" {
  description = "An SNS topic for the alarms"
  type        = string
  default     = null
}

variable "handler_policy_arns" {
  description = "Managed policies with what the handler itself needs"
  type        = list(string)
  default     = []
}

variable "log_retention_days" {
  type    = number
  default = 30
}
