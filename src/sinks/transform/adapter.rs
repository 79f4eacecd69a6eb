//! A transform that is a `lambda_runtime` handler, called in this process.

use std::sync::Arc;

use lambda_runtime::{Diagnostic, LambdaEvent, Service, service_fn};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{TransformRules, transformed};
use crate::handler::BatchHandler;
use crate::lambda::InProcess;
use crate::payload::Binary;

/// Puts a Firehose transform function, as it stands, in front of `sink`. Needs the `lambda` feature.
///
/// The sink gets the `data` of each record that is `Ok`. One that is `Dropped` is acknowledged, and one that is
/// `ProcessingFailed` is dead-lettered.
///
/// ```
/// use aws_lambda_events::firehose::KinesisFirehoseEvent;
/// use lambda_runtime::{Error, LambdaEvent};
/// use pollwright::sink::firehose_transform;
/// use pollwright::{Binary, Failure, Queue, Record, Worker};
/// use serde_json::{Value, json};
///
/// async fn keep_all(event: LambdaEvent<KinesisFirehoseEvent>) -> Result<Value, Error> {
///     let records = event.payload.records.into_iter();
///     let kept = records.map(|it| json!({ "recordId": it.record_id, "result": "Ok", "data": it.data }));
///     Ok(json!({ "records": kept.collect::<Value>() }))
/// }
/// # async fn sink(_: Vec<Record<Binary>>) -> Result<(), Failure> { Ok(()) }
///
/// let worker = Worker::new().map_batch(Queue::new("clicks"), firehose_transform(keep_all, sink));
/// ```
pub fn firehose_transform<F, Fut, E, R, D>(
    function: F,
    sink: impl BatchHandler<Binary>,
) -> impl BatchHandler<Binary>
where
    F: Fn(LambdaEvent<E>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, D>> + Send + 'static,
    E: DeserializeOwned + Send + 'static,
    R: Serialize,
    D: Into<Diagnostic>,
{
    let function = Arc::new(function);
    firehose_transform_service(service_fn(move |event| function(event)), sink)
}

/// The same for a tower service, such as `service_fn(handler)` inside layers. Each call gets a clone.
pub fn firehose_transform_service<S, E>(
    service: S,
    sink: impl BatchHandler<Binary>,
) -> impl BatchHandler<Binary>
where
    S: Service<LambdaEvent<E>, Response: Serialize, Error: Into<Diagnostic>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    E: DeserializeOwned + Send + 'static,
{
    transformed(InProcess::new(service), TransformRules::USUAL, sink)
}
