//! Takes a call to its service, after its latency and with any fault that waits for it.

use std::future::pending;
use std::time::Duration;

use http::Method;
use http::request::Parts;

use super::reply::{Refusal, SimResponse};
use super::{Fault, Operation, Sim, dynamodb, kinesis, s3, sns, sqs, table_streams};
use crate::record::XRAY_HEADER;

pub(super) async fn answer(sim: &Sim, head: &Parts, body: &[u8]) -> SimResponse {
    let header = |name| head.headers.get(name)?.to_str().ok();
    let query = if head.method == Method::POST { sns::Query::parse(body) } else { None };
    // Every service but S3 and SNS names its call as `SERVICE.ACTION`.
    let target = header("x-amz-target").and_then(|target| target.split_once('.'));
    let (service, action) = match &query {
        Some(query) => ("SNS", query.text("Action")),
        None => target.unwrap_or(("S3", head.method.as_str())),
    };
    let (fault, one_way) = {
        let mut world = sim.world.lock();
        if !world.actions.contains(action) {
            world.actions.insert(action.into());
        }
        let fault =
            if sim.is_silent() { Some(Fault::Hang) } else { world.faults.arrive(Operation::of(action)) };
        (fault, world.latency / 2)
    };
    pause(one_way).await;
    match fault {
        Some(Fault::Hang) => pending().await,
        Some(Fault::Delay(delay)) => pause(delay).await,
        _ => {}
    }
    let result = match (fault, service) {
        (Some(Fault::Throttle), _) => Err(Refusal::new(400, "ThrottlingException", "Too many requests.")),
        (Some(Fault::ServerError), _) => Err(Refusal::internal()),
        (Some(Fault::Deny), _) => Err(Refusal::new(403, "AccessDenied", "No policy allows this.")),
        (_, "AmazonSQS") => sqs::answer(sim, action, Operation::of(action), body, fault).await,
        (_, "Kinesis_20131202") => kinesis::answer(sim, action, body, fault),
        (_, "DynamoDB_20120810") => dynamodb::answer(&mut sim.world.lock(), action, body),
        (_, "DynamoDBStreams_20120810") => {
            table_streams::answer(&mut sim.world.lock().tables, action, body, fault)
        }
        (_, "S3") => s3::answer(&mut sim.world.lock().buckets, head, body),
        _ => match &query {
            Some(query) => sns::answer(&mut sim.world.lock(), query, header(XRAY_HEADER), fault),
            None => Err(Refusal::unknown(action)),
        },
    };
    if fault == Some(Fault::LoseReply) || sim.is_silent() {
        pending::<()>().await;
    }
    pause(one_way).await;
    result.unwrap_or_else(match service {
        "S3" => Refusal::into_xml,
        "SNS" => Refusal::into_wrapped_xml,
        _ => Refusal::into_json,
    })
}

/// Even a sleep of zero would wait for the timer's next tick.
async fn pause(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}
