//! A failed AWS call, sorted by what can be done about it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use futures_util::TryFutureExt;

use super::signing;
use crate::record::{Cause, Error, with_causes};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    Throttled,
    Transient,
    /// The resource exists already, or is in the middle of something.
    Busy,
    /// The receipt, iterator or lease is no longer this worker's.
    Lost,
    /// Credentials are missing or refused. Fatal at start; later, a refresh may mend it.
    Credentials,
    /// The role lacks a permission.
    Denied,
    /// The resource does not exist.
    Missing,
    /// Something else that needs an operator, such as a disabled KMS key.
    Misconfigured,
    /// The same request can never pass.
    BadRequest,
}

impl ErrorKind {
    pub fn is_retryable(self) -> bool {
        matches!(self, Self::Throttled | Self::Transient | Self::Busy)
    }

    /// SQS has two names for most errors, and emulators send either.
    fn of_code(code: &str, message: &str) -> Option<Self> {
        let code = code.trim_start_matches("AWS.SimpleQueueService.");
        Some(match code.strip_suffix("Exception").unwrap_or(code) {
            "RequestThrottled" | "Throttled" | "Throttling" | "OverLimit" | "KmsThrottled"
            | "KMS.Throttling" => Self::Throttled,
            "ProvisionedThroughputExceeded"
            | "LimitExceeded"
            | "RequestLimitExceeded"
            | "KMSThrottling"
            | "SlowDown" => Self::Throttled,
            "ExpiredIterator" | "ConditionalCheckFailed" => Self::Lost,
            "ResourceNotFound" | "NoSuchBucket" | "NoSuchKey" | "NotFound" => Self::Missing,
            "ResourceInUse" => Self::Busy,
            "InternalError" | "InternalFailure" | "ServiceUnavailable" | "RequestTimeout" => Self::Transient,
            // The clock is corrected from such a reply, so the next try passes.
            "RequestExpired" | "RequestTimeTooSkewed" | "RequestInTheFuture" => Self::Transient,
            // A start at "now", by a clock that is a moment ahead of AWS's.
            "InvalidArgument" if message.contains("currentTimestampInMillis") => Self::Transient,
            "ReceiptHandleIsInvalid" | "MessageNotInflight" => Self::Lost,
            "InvalidParameterValue"
                if message.contains("ReceiptHandle") || message.contains("receipt handle") =>
            {
                Self::Lost
            }
            "ExpiredToken"
            | "InvalidToken"
            | "TokenRefreshRequired"
            | "InvalidAccessKeyId"
            | "InvalidClientTokenId"
            | "UnrecognizedClient"
            | "SignatureDoesNotMatch"
            | "InvalidSignature"
            | "MissingAuthenticationToken" => Self::Credentials,
            "AccessDenied" | "NotAuthorized" | "AuthorizationError" => Self::Denied,
            "NonExistentQueue" | "QueueDoesNotExist" => Self::Missing,
            "InvalidAddress" | "InvalidSecurity" | "OptInRequired" => Self::Misconfigured,
            // The bucket is in another region, where the SDK does not follow.
            "PermanentRedirect" | "IllegalLocationConstraint" | "AuthorizationHeaderMalformed" => {
                Self::Misconfigured
            }
            kms if kms.starts_with("KMS") || kms.starts_with("Kms") => Self::Misconfigured,
            _ => return None,
        })
    }

    fn of_status(status: u16) -> Self {
        match status {
            301 => Self::Misconfigured,
            429 => Self::Throttled,
            401 | 403 => Self::Denied,
            400..500 if status != 408 => Self::BadRequest,
            _ => Self::Transient,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct AwsError {
    pub kind: ErrorKind,
    /// AWS's code and message, or what went wrong on the way there.
    detail: String,
    /// The permission that the call needed, where a caller makes calls of several kinds.
    permission: Option<&'static str>,
    /// The SDK's own error.
    cause: Option<Cause>,
}

impl AwsError {
    pub fn new(kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), permission: None, cause: None }
    }

    pub fn transient(detail: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, detail)
    }

    #[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
    pub fn needing(self, permission: &'static str) -> Self {
        Self { permission: Some(permission), ..self }
    }

    /// Leaves out serde's own words, which may quote a record.
    pub fn unreadable(error: serde_json::Error) -> Self {
        Self::transient(format!("the reply cannot be read, at column {}", error.column()))
    }

    /// A failed entry in the reply to a batch call.
    pub fn of_entry(code: &str, message: &str, sender_fault: bool) -> Self {
        let otherwise = if sender_fault { ErrorKind::BadRequest } else { ErrorKind::Transient };
        Self::new(ErrorKind::of_code(code, message).unwrap_or(otherwise), format!("{code}: {message}"))
    }

    /// Whether SQS refuses a receipt as it does after a delete, rather than for having expired.
    pub fn says_message_is_gone(&self) -> bool {
        let has_expired = self.detail.contains("MessageNotInflight") || self.detail.contains("expired");
        let is_unknown =
            self.detail.contains("does not exist") || self.detail.starts_with("ReceiptHandleIsInvalid");
        self.kind == ErrorKind::Lost && is_unknown && !has_expired
    }

    fn of_sdk<E>(error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        if let SdkError::ServiceError(reply) = error {
            let status = reply.raw().status().as_u16();
            let elsewhere = reply.raw().headers().get("x-amz-bucket-region").filter(|_| status == 301);
            let elsewhere = elsewhere
                .map(|region| format!("the bucket is in {region}, and must be in the worker's region"));
            let is_foreign = reply.err().code().is_none() && reply.raw().status().is_server_error();
            let otherwise = if is_foreign {
                "it has no AWS error code, so a proxy may have sent it"
            } else {
                "no message"
            };
            let message = elsewhere.as_deref().or(reply.err().message()).unwrap_or(otherwise);
            let code = reply.err().code().map_or_else(|| format!("HTTP {status}"), str::to_owned);
            let kind = ErrorKind::of_code(&code, message).unwrap_or(ErrorKind::of_status(status));
            return Self::new(signing::learn_from(reply.raw(), kind), format!("{code}: {message}"));
        }
        let causes = || std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
        match (causes().find_map(|cause| cause.downcast_ref::<CredentialsError>()), error) {
            (Some(CredentialsError::CredentialsNotLoaded(_)), _) => Self::new(
                ErrorKind::Credentials,
                "none were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, \
                         or give the task a role",
            ),
            (Some(cause), _) => Self::new(ErrorKind::Credentials, with_causes(cause)),
            (None, SdkError::ConstructionFailure(_)) => Self::new(ErrorKind::BadRequest, with_causes(error)),
            (None, _) => Self::transient(with_causes(error)),
        }
    }

    /// AWS quotes a receipt handle that it refuses, and a handle is enough to delete a message.
    pub fn without(mut self, secret: &str) -> Self {
        self.detail = self.detail.replace(secret, "…");
        self.cause = None;
        self
    }

    /// One plain sentence about a failure of `permission`, such as `sqs:ReceiveMessage`, on `resource`.
    pub fn explain(&self, permission: &str, resource: &str) -> String {
        let permission = self.permission.unwrap_or(permission);
        match self.kind {
            ErrorKind::Missing => {
                format!("{resource} does not exist, or is not visible to these credentials")
            }
            ErrorKind::Denied => format!("the permission {permission} is missing on {resource} ({self})"),
            ErrorKind::Credentials => format!("no usable AWS credentials: {self}"),
            _ => format!("{permission} failed on {resource}: {self}"),
        }
    }

    /// That sentence as an error, whose source is the SDK's.
    pub fn to_error(&self, permission: &str, resource: &str) -> Error {
        Error::aws(self.explain(permission, resource)).with_cause(self.cause.clone())
    }
}

impl fmt::Display for AwsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail.replace(char::is_control, " "))
    }
}

impl<E> From<SdkError<E, HttpResponse>> for AwsError
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    fn from(error: SdkError<E, HttpResponse>) -> Self {
        let sorted = Self::of_sdk(&error);
        Self { cause: Some(Arc::new(error)), ..sorted }
    }
}

/// Makes one attempt at a call. The deadline covers credentials, the connection and the whole reply.
pub(crate) fn call<T, E>(
    deadline: Duration,
    request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
) -> impl Future<Output = Result<T, AwsError>>
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    // The SDK's futures run to kilobytes, which every future around this one would hold and copy.
    within(deadline, Box::pin(request).err_into())
}

/// Gives up on a call at its deadline.
pub(crate) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, AwsError>>,
) -> Result<T, AwsError> {
    let too_late = |_| AwsError::transient(format!("no reply within {deadline:?}"));
    tokio::time::timeout(deadline, call).await.map_err(too_late)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_names_of_an_error_have_the_same_kind() {
        for (codes, kind) in [
            (&["RequestThrottled", "ThrottlingException", "OverLimit"][..], ErrorKind::Throttled),
            (&["KmsThrottled", "KMS.ThrottlingException"], ErrorKind::Throttled),
            (
                &[
                    "ReceiptHandleIsInvalid",
                    "MessageNotInflight",
                    "AWS.SimpleQueueService.MessageNotInflight",
                ],
                ErrorKind::Lost,
            ),
            (&["QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue"], ErrorKind::Missing),
            (&["AccessDenied", "AccessDeniedException"], ErrorKind::Denied),
            (
                &["KmsAccessDenied", "KMS.AccessDeniedException", "KMS.OptInRequired", "InvalidSecurity"],
                ErrorKind::Misconfigured,
            ),
            (&["PermanentRedirect", "IllegalLocationConstraintException"], ErrorKind::Misconfigured),
            (&["ExpiredToken", "InvalidToken", "InvalidAccessKeyId"], ErrorKind::Credentials),
            (
                &["InvalidMessageContents", "AWS.SimpleQueueService.BatchRequestTooLong"],
                ErrorKind::BadRequest,
            ),
        ] {
            for code in codes {
                assert_eq!(AwsError::of_entry(code, "", true).kind, kind, "{code}");
            }
        }
    }

    #[test]
    fn a_start_just_ahead_of_awss_clock_is_retried() {
        let kind = |message| AwsError::of_entry("InvalidArgumentException", message, true).kind;
        assert_eq!(kind("It cannot be greater than the currentTimestampInMillis."), ErrorKind::Transient);
        assert_eq!(kind("The sequence number is invalid."), ErrorKind::BadRequest);
    }

    #[test]
    fn an_invalid_parameter_means_a_lost_message_only_if_it_is_the_handle() {
        let kind = |message| AwsError::of_entry("InvalidParameterValue", message, true).kind;
        assert_eq!(kind("Reason: The receipt handle has expired."), ErrorKind::Lost);
        assert_eq!(kind("Message must be shorter than 1024 bytes."), ErrorKind::BadRequest);
    }
}
