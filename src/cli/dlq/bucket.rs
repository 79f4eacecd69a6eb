//! The dead letters in S3. A letter's id is its key.

use std::time::Duration;

use super::DlqMessage;
use crate::aws::{self, AwsError, retry_briefly};
use crate::cli::CliResult;

const DEADLINE: Duration = Duration::from_secs(30);
/// No letter is this large, so whatever it is stays unread.
const MAX_LETTER_SIZE: i64 = 32 << 20;

pub(super) struct BucketReader {
    client: aws_sdk_s3::Client,
    name: String,
    prefix: String,
    after: Option<String>,
}

impl BucketReader {
    pub fn new(client: aws_sdk_s3::Client, name: String, prefix: String) -> Self {
        Self { client, name, prefix, after: None }
    }

    pub async fn next(&mut self, count: usize) -> CliResult<Vec<DlqMessage>> {
        let list = self.client.list_objects_v2().bucket(&self.name).prefix(&self.prefix);
        let list = list.max_keys(count as i32).set_start_after(self.after.clone());
        let page = retry_briefly(&mut fastrand::Rng::new(), || aws::call(DEADLINE, list.clone().send()))
            .await
            .map_err(|error| self.explain(&error, "s3:ListBucket"))?;
        let mut letters = Vec::new();
        for object in page.contents() {
            let Some(key) = object.key() else { continue };
            let json = if object.size > Some(MAX_LETTER_SIZE) { Vec::new() } else { self.get(key).await? };
            let arrived_at = object.last_modified.and_then(|time| time.try_into().ok());
            letters.push(DlqMessage::from_json(&json, key.into(), arrived_at));
            self.after = Some(key.into());
        }
        Ok(letters)
    }

    async fn get(&self, key: &str) -> Result<Vec<u8>, String> {
        let get = || async {
            let reply =
                aws::call(DEADLINE, self.client.get_object().bucket(&self.name).key(key).send()).await?;
            let body = tokio::time::timeout(DEADLINE, reply.body.collect()).await.ok().and_then(Result::ok);
            body.map(|body| body.to_vec()).ok_or_else(|| AwsError::transient("the download broke off"))
        };
        retry_briefly(&mut fastrand::Rng::new(), get)
            .await
            .map_err(|error| self.explain(&error, "s3:GetObject"))
    }

    pub async fn delete(&self, keys: &[String]) -> CliResult<()> {
        for key in keys {
            let delete =
                || aws::call(DEADLINE, self.client.delete_object().bucket(&self.name).key(key).send());
            retry_briefly(&mut fastrand::Rng::new(), delete)
                .await
                .map_err(|error| self.explain(&error, "s3:DeleteObject"))?;
        }
        Ok(())
    }

    fn explain(&self, error: &AwsError, permission: &str) -> String {
        error.explain(permission, &format!("the bucket {}", self.name))
    }
}
