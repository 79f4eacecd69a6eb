//! An S3 bucket as a destination, with an object for each dead letter.

use std::time::Duration;

use async_trait::async_trait;

use crate::aws;
use crate::record::{Outgoing, SendResults};
use crate::source::{DeadLetterDestination, DestinationKind};

pub(super) struct DeadLetterBucket {
    pub client: aws_sdk_s3::Client,
    pub name: String,
    pub prefix: String,
}

#[async_trait]
impl DeadLetterDestination for DeadLetterBucket {
    fn kind(&self) -> DestinationKind {
        DestinationKind::Bucket
    }

    fn is_billed(&self) -> bool {
        true
    }

    fn label(&self) -> String {
        format!("the dead-letter bucket {}", self.name)
    }

    async fn send(&self, letters: &[Outgoing], deadline: Duration) -> SendResults {
        let mut results = Vec::with_capacity(letters.len());
        for letter in letters {
            let key = letter.key.as_deref().expect("a source names each object that it encodes");
            let request = self.client.put_object().bucket(&self.name).key(format!("{}{key}", self.prefix));
            let request = request.content_type("application/json").body(letter.body.clone().into());
            results.push(aws::call(deadline, request.send()).await.map(drop));
        }
        aws::send_results(Ok(results), "s3:PutObject", &self.label())
    }
}
