//! One call's requests. They go one at a time, and one that is refused is halved until its bad record is alone.

mod probes;
mod suspicion;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::ledger::ResultLedger;
use super::{EncodedRecord, EndpointAnswer, RefusalCause, RemoteEndpoint, RequestRefusal};
use crate::config::OnExhausted;
use crate::payload::Binary;
use crate::record::{Failure, Record};
use crate::source::MappingSettings;
use suspicion::RecordSuspicion;

/// After this many rejections in a row the endpoint has to accept another record, in case it has broken again.
const MAX_REJECTIONS_IN_A_ROW: usize = 5;
/// Room for what a protocol puts around the records of a request.
const ENVELOPE_BYTES: usize = 128;

pub(super) struct BatchDelivery<'a> {
    endpoint: &'a Arc<RemoteEndpoint>,
    /// `None` for a record that could not be encoded, and so has its result.
    encoded: Vec<Option<EncodedRecord>>,
    suspicions: Vec<RecordSuspicion>,
    rejections_in_a_row: usize,
    ledger: ResultLedger<'a>,
    deadline: Option<Instant>,
    /// Whether a refused record's follower may be a probe.
    may_look_ahead: bool,
}

impl<'a> BatchDelivery<'a> {
    pub fn new(
        endpoint: &'a Arc<RemoteEndpoint>,
        records: &'a [Record<Binary>],
        encoded: Vec<Result<EncodedRecord, Failure>>,
    ) -> Self {
        let evidence = &endpoint.evidence;
        let mut ledger = ResultLedger::new(records.iter().map(Record::ordering_key).collect());
        for (place, record) in encoded.iter().enumerate() {
            let known = match record {
                Ok(record) => evidence.verdict(record),
                Err(failure) => Some(Err(failure.clone())),
            };
            if let Some(result) = known {
                ledger.settle(place, result);
            }
        }
        let encoded: Vec<_> = encoded.into_iter().map(Result::ok).collect();
        let refused_alone = encoded.iter().map(|record| evidence.take_suspect(record.as_ref()?));
        let suspicions: Vec<_> = refused_alone.map(RecordSuspicion::new).collect();
        let signals = records.first().map(Record::signals);
        let mapping = signals.as_ref().and_then(|signals| signals.settings::<MappingSettings>());
        // Ending a little early keeps the results of the requests that have succeeded.
        let margin = mapping.map(|mapping| Duration::from_secs(1).min(mapping.handler_timeout / 10));
        let deadline = margin.map(|margin| records[0].deadline() - margin);
        let holds_failures = mapping.is_some_and(|mapping| mapping.on_exhausted == OnExhausted::Hold);
        let mut one_of_each_target = Vec::from_iter(encoded.iter().flatten());
        one_of_each_target.dedup_by_key(|record| &record.target);
        let seems_down = one_of_each_target.into_iter().any(|record| evidence.seems_down(record));
        // Bad records that ended a batch of the only key look like an outage, which only a later record can end.
        let is_likely_bad = suspicions.iter().any(RecordSuspicion::was_found_by_search);
        let may_look_ahead = !holds_failures && (!seems_down || is_likely_bad);
        Self { endpoint, encoded, suspicions, rejections_in_a_row: 0, ledger, deadline, may_look_ahead }
    }

    pub async fn run(mut self) -> Vec<Result<(), Failure>> {
        let interruption = self.send_all().await.err();
        let results = self.ledger.finish(interruption);
        for ((record, suspicion), result) in self.encoded.iter().zip(self.suspicions).zip(&results) {
            if let (Some(record), Some(refused_at), Err(_)) = (record, suspicion.refused_alone, result) {
                self.endpoint.evidence.keep_suspect(record, refused_at);
            }
        }
        results
    }

    /// An error is the result of every record that is still pending.
    async fn send_all(&mut self) -> Result<(), Failure> {
        let mut parts = self.split();
        parts.reverse();
        parts.extend(self.proven_heads().into_iter().map(|place| vec![place]));
        while let Some(mut part) = parts.pop() {
            part.retain(|&place| self.ledger.is_pending(place));
            if part.is_empty() {
                continue;
            }
            if self.rejections_in_a_row >= MAX_REJECTIONS_IN_A_ROW {
                self.rejections_in_a_row = 0;
                self.suspicions.fill(RecordSuspicion::default());
            }
            let Some(refusal) = self.send(&part).await? else { continue };
            let needs_no_proof = part.len() > 1 && refusal.cause != RefusalCause::Unknown;
            if !needs_no_proof && !self.is_proven(&part) {
                self.find_proof(&part, refusal).await?;
            }
            let second_half = part.split_off(part.len().div_ceil(2));
            parts.extend([second_half, part]);
        }
        Ok(())
    }

    /// The pending records in order, as requests within the limits.
    fn split(&self) -> Vec<Vec<usize>> {
        let mut parts = Vec::<Vec<usize>>::new();
        let mut bytes = 0;
        for place in self.ledger.pending() {
            let size = self.record(place).bytes.len() + 1;
            let fits = bytes + size <= self.endpoint.request_bytes;
            match parts.last_mut().filter(|part| fits && part.len() < self.endpoint.request_records) {
                Some(part) => part.push(place),
                None => {
                    parts.push(vec![place]);
                    bytes = ENVELOPE_BYTES;
                }
            }
            bytes += size;
        }
        parts
    }

    /// Makes one request. It settles the records, unless it returns a refusal that has yet to be explained.
    async fn send(&mut self, part: &[usize]) -> Result<Option<RequestRefusal>, Failure> {
        let RemoteEndpoint { client, protocol, evidence, .. } = &**self.endpoint;
        let records: Arc<[_]> = part.iter().map(|&place| self.record(place).clone()).collect();
        let request = self.endpoint.prepare(Arc::clone(&records)).await?;
        let was_proven = part.len() == 1 && self.is_proven(part);
        let started = evidence.next_event();
        let refusal = match protocol.read(&records, &client.send(&request, self.deadline).await?) {
            EndpointAnswer::Down(failure) => return Err(failure),
            EndpointAnswer::Refused(refusal) => refusal,
            EndpointAnswer::Each(results) => {
                let mut last_target = None;
                for ((&place, record), result) in part.iter().zip(&*records).zip(results) {
                    if result.is_ok() && last_target.replace(&record.target) != Some(&record.target) {
                        evidence.accepted(record, started);
                        self.rejections_in_a_row = 0;
                    }
                    self.ledger.settle(place, result);
                }
                return Ok(None);
            }
        };
        if let [place] = *part {
            if was_proven || refusal.cause == RefusalCause::Record {
                self.reject(place, refusal.rejection);
                return Ok(None);
            }
            evidence.refused_alone(&records[0]);
        }
        self.note_refusal(part, refusal.cause);
        Ok(Some(refusal))
    }

    fn reject(&mut self, place: usize, rejection: Failure) {
        self.suspicions[place] = RecordSuspicion::default();
        self.rejections_in_a_row += 1;
        self.ledger.settle(place, Err(rejection));
    }

    fn record(&self, place: usize) -> &EncodedRecord {
        self.encoded[place].as_ref().expect("a pending record is encoded")
    }
}
