//! Replies and errors, as they look on the wire.

use bytes::Bytes;
use tokio::sync::mpsc;

pub(super) type SimResponse = http::Response<ReplyBody>;

pub(super) enum ReplyBody {
    Whole(Bytes),
    /// An event stream, which ends when its sender drops.
    Events(mpsc::Receiver<Bytes>),
}

#[derive(Debug)]
pub(super) struct Refusal {
    pub status: u16,
    name: &'static str,
    /// The name from SQS's older protocol, which is the one that the SDK reports.
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, name: &'static str, message: impl Into<String>) -> Self {
        Self { status, name, code: name, message: message.into() }
    }

    pub fn renamed(name: &'static str, code: &'static str, message: &str) -> Self {
        Self { code, ..Self::new(400, name, message) }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "InvalidParameterValue", message)
    }

    pub fn bad_receipt(receipt: &str, reason: &str) -> Self {
        Self::invalid(format!("Value {receipt} for parameter ReceiptHandle is invalid. Reason: {reason}."))
    }

    pub fn no_such_queue() -> Self {
        Self::renamed(
            "QueueDoesNotExist",
            "AWS.SimpleQueueService.NonExistentQueue",
            "There is no such queue.",
        )
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(400, "ResourceNotFoundException", format!("There is no {what}."))
    }

    pub fn unknown(action: &str) -> Self {
        Self::new(400, "InvalidAction", format!("The simulator has no action {action:?}."))
    }

    /// For a part of a request that would change the answer, and so must not be ignored.
    pub fn unsupported(part: &str) -> Self {
        Self::new(400, "ValidationException", format!("The simulator does not support {part}."))
    }

    pub fn internal() -> Self {
        Self::new(500, "InternalError", "A simulated fault.")
    }

    pub fn is_senders_fault(&self) -> bool {
        self.status < 500
    }

    pub fn into_json(self) -> SimResponse {
        let body = serde_json::json!({ "__type": self.name, "message": self.message });
        let side = if self.is_senders_fault() { "Sender" } else { "Receiver" };
        let head = http::Response::builder()
            .status(self.status)
            .header("x-amzn-query-error", format!("{};{side}", self.code));
        respond(head, body.to_string())
    }

    pub fn into_xml(self) -> SimResponse {
        respond(
            http::Response::builder().status(self.status),
            format!("<Error>{}</Error>", self.xml_fields()),
        )
    }

    /// The form of the query protocol, which SNS speaks.
    pub fn into_wrapped_xml(self) -> SimResponse {
        let body = format!("<ErrorResponse><Error>{}</Error></ErrorResponse>", self.xml_fields());
        respond(http::Response::builder().status(self.status), body)
    }

    pub fn xml_fields(&self) -> String {
        xml_element("Code", self.name) + &xml_element("Message", &self.message)
    }
}

pub(super) fn xml_element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

pub(super) fn respond(head: http::response::Builder, body: impl Into<Bytes>) -> SimResponse {
    head.body(ReplyBody::Whole(body.into())).expect("the headers are valid")
}

pub(super) fn json(reply: &impl serde::Serialize) -> Result<SimResponse, Refusal> {
    let head = http::Response::builder().header("content-type", "application/x-amz-json-1.0");
    Ok(respond(head, serde_json::to_vec(reply).map_err(|_| Refusal::internal())?))
}

pub(super) fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body)
        .map_err(|error| Refusal::new(400, "SerializationException", error.to_string()))
}
