//! An ordinary Lambda function, which knows nothing of Pollwright: `command = ["example-function"]`.
//!
//! It prints each message, and reports as failed those that are not JSON.

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use lambda_runtime::{Error, LambdaEvent, service_fn};

async fn handler(event: LambdaEvent<SqsEvent>) -> Result<SqsBatchResponse, Error> {
    let mut response = SqsBatchResponse::default();
    for message in event.payload.records {
        match serde_json::from_str::<serde_json::Value>(&message.body.unwrap_or_default()) {
            Ok(json) => println!("{json}"),
            Err(_) => response.add_failure(message.message_id.unwrap_or_default()),
        }
    }
    Ok(response)
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    lambda_runtime::run(service_fn(handler)).await
}
