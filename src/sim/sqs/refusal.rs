//! SQS's errors, as they look on the wire.

use bytes::Bytes;

#[derive(Debug)]
pub(in crate::sim) struct Refusal {
    status: u16,
    name: &'static str,
    /// The name from SQS's older protocol, which is the one that the SDK reports.
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub(super) fn new(status: u16, name: &'static str, message: impl Into<String>) -> Self {
        Self { status, name, code: name, message: message.into() }
    }

    pub(super) fn renamed(name: &'static str, code: &'static str, message: &str) -> Self {
        Self { code, ..Self::new(400, name, message) }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidParameterValue", message)
    }

    pub(super) fn bad_receipt(receipt: &str, reason: &str) -> Self {
        Self::invalid(format!("Value {receipt} for parameter ReceiptHandle is invalid. Reason: {reason}."))
    }

    pub(super) fn no_such_queue() -> Self {
        Self::renamed(
            "QueueDoesNotExist",
            "AWS.SimpleQueueService.NonExistentQueue",
            "There is no such queue.",
        )
    }

    pub(super) fn internal() -> Self {
        Self::new(500, "InternalError", "A simulated fault.")
    }

    pub(super) fn is_senders_fault(&self) -> bool {
        self.status < 500
    }

    pub(super) fn into_response(self) -> http::Response<Bytes> {
        let body = serde_json::json!({ "__type": format!("com.amazonaws.sqs#{}", self.name), "message": self.message });
        let side = if self.is_senders_fault() { "Sender" } else { "Receiver" };
        let head = http::Response::builder()
            .status(self.status)
            .header("x-amzn-query-error", format!("{};{side}", self.code));
        respond(head, body.to_string().into_bytes())
    }
}

pub(super) fn respond(head: http::response::Builder, json: Vec<u8>) -> http::Response<Bytes> {
    head.header("content-type", "application/x-amz-json-1.0")
        .body(json.into())
        .expect("the headers are valid")
}
