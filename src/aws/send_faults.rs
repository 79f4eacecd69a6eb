//! AWS's errors as the faults of a send, which any kind of destination can have.

use super::sqs::batch::BatchResult;
use super::{AwsError, ErrorKind};
use crate::record::{SendFault, SendFaultKind, SendResults};

/// The results of a call that needs `permission` on `resource`.
pub(crate) fn send_results(results: BatchResult, permission: &str, resource: &str) -> SendResults {
    let fault = |error: AwsError| {
        let kind = match error.kind {
            ErrorKind::BadRequest => SendFaultKind::Refused,
            ErrorKind::Throttled => SendFaultKind::Throttled,
            other if other.is_retryable() => SendFaultKind::Unavailable,
            _ => SendFaultKind::Misconfigured,
        };
        SendFault::new(kind, error.explain(permission, resource))
    };
    Ok(results.map_err(fault)?.into_iter().map(|result| result.map_err(fault)).collect())
}
