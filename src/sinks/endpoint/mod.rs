//! What the HTTP and OpenSearch sinks share: the client, and the search for the bad record of a refused request.

mod client;
mod delivery;
mod evidence;
mod ledger;
mod reply;
mod retry_after;
mod secrets;
mod settings;

use std::sync::Arc;

use bytes::Bytes;
use reqwest::header::HeaderMap;
use serde::de::IgnoredAny;

pub(super) use client::EndpointClient;
pub(super) use reply::EndpointReply;
pub(super) use settings::{EndpointSettings, endpoint_methods, reveal};

use super::identity::RecordDigest;
use super::results::outcomes_of;
use crate::handler::Outcomes;
use crate::payload::{Binary, json};
use crate::record::{Failure, Record};
use client::EndpointRequest;
use delivery::BatchDelivery;
use evidence::RefusalEvidence;

/// How records become a request, and what its reply means.
pub(super) trait EndpointProtocol: Send + Sync + 'static {
    /// The part of the endpoint that a record goes to, such as an index. One part may be down while others work.
    fn target(&self, _record: &Record<Binary>) -> Arc<str> {
        Arc::default()
    }

    /// A record's part of a request. An error is that record's outcome.
    fn encode(&self, record: &Record<Binary>, digest: RecordDigest) -> Result<Bytes, Failure>;

    fn request(&self, records: &[EncodedRecord]) -> RequestContent;

    /// Statuses that mean the same in every protocol, such as 413 and 503, are for [`EndpointReply::failure`].
    fn read(&self, records: &[EncodedRecord], reply: &EndpointReply<'_>) -> EndpointAnswer;
}

#[derive(Clone)]
pub(crate) struct EncodedRecord {
    pub digest: RecordDigest,
    serial: u64,
    target: Arc<str>,
    pub bytes: Bytes,
}

pub(crate) struct RequestContent {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The most bytes of the reply that are read.
    pub reply_limit: usize,
}

/// What a reply says about the records of its request.
pub(crate) enum EndpointAnswer {
    /// A result for each record, in order.
    Each(Vec<Result<(), Failure>>),
    /// Nothing was stored, and a record may be the reason.
    Refused(RequestRefusal),
    /// No record is to blame.
    Down(Failure),
}

#[derive(Clone)]
pub(crate) struct RequestRefusal {
    /// The outcome of a record that proves to be at fault.
    pub rejection: Failure,
    /// The outcome of them all while none does.
    pub outage: Failure,
    pub cause: RefusalCause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RefusalCause {
    /// A record, or else an endpoint that refuses everything.
    Unknown,
    Size,
    /// The user has said that this answer always means a bad record.
    Record,
}

/// An endpoint, and what has been learnt about it.
pub(crate) struct RemoteEndpoint {
    client: EndpointClient,
    protocol: Box<dyn EndpointProtocol>,
    request_records: usize,
    request_bytes: usize,
    evidence: RefusalEvidence,
}

impl RemoteEndpoint {
    pub fn new(
        settings: &EndpointSettings,
        client: EndpointClient,
        protocol: impl EndpointProtocol,
    ) -> Arc<Self> {
        Arc::new(Self {
            client,
            protocol: Box::new(protocol),
            request_records: settings.request_records,
            request_bytes: settings.request_bytes,
            evidence: RefusalEvidence::default(),
        })
    }

    pub fn client(&self) -> &EndpointClient {
        &self.client
    }

    pub async fn deliver(self: &Arc<Self>, records: Vec<Record<Binary>>) -> Result<Outcomes, Failure> {
        let endpoint = Arc::clone(self);
        let (records, encoded) = tokio::task::spawn_blocking(move || {
            let encode = |(record, digest): (&Record<Binary>, _)| {
                let bytes = endpoint.protocol.encode(record, digest)?;
                let target = endpoint.protocol.target(record);
                Ok(EncodedRecord { digest, serial: record.message().serial, target, bytes })
            };
            let encoded: Vec<_> = records.iter().zip(RecordDigest::of_each(&records)).map(encode).collect();
            (records, encoded)
        })
        .await?;
        let results = BatchDelivery::new(self, &records, encoded).run().await;
        outcomes_of(&records, results)
    }

    /// Joining, compressing and hashing megabytes would hold up other tasks.
    async fn prepare(self: &Arc<Self>, records: Arc<[EncodedRecord]>) -> Result<EndpointRequest, Failure> {
        let endpoint = Arc::clone(self);
        Ok(tokio::task::spawn_blocking(move || endpoint.client.prepare(endpoint.protocol.request(&records)))
            .await?)
    }
}

/// The body as text, and as exactly one JSON value if it is that.
pub(super) fn read_json(body: &[u8]) -> Result<(&str, serde_json::Result<&str>), Failure> {
    let text =
        str::from_utf8(body).map_err(|error| Failure::reject(format!("the body is not UTF-8: {error}")))?;
    let value = json::trim(text);
    Ok((text, serde_json::from_str::<IgnoredAny>(value).map(|_| value)))
}
