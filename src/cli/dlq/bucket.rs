//! The dead letters in S3. A letter's id is its key.

use std::time::Duration;

use aws_sdk_s3::types::{Delete, Object, ObjectIdentifier};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::DlqMessage;
use super::waves::{MOST_CALLS, WAVE_BYTES};
use crate::aws::{self, AwsError, retry_briefly};
use crate::cli::CliResult;

const DEADLINE: Duration = Duration::from_secs(30);
/// No letter is this large, so whatever it is stays unread.
const MAX_LETTER_SIZE: usize = 32 << 20;
/// The most keys that S3 deletes in one call.
const MAX_KEYS: usize = 1000;
/// Pages start small and double, so that a redrive that may not delete has sent only a few when it finds that out.
const PAGE_SIZES: (usize, usize) = (10, 10 * MOST_CALLS);

pub(super) struct BucketReader {
    client: aws_sdk_s3::Client,
    name: String,
    prefix: String,
    after: Option<String>,
    page_size: usize,
}

impl BucketReader {
    pub fn new(client: aws_sdk_s3::Client, name: String, prefix: String) -> Self {
        Self { client, name, prefix, after: None, page_size: PAGE_SIZES.0 }
    }

    pub async fn next(&mut self, count: usize) -> CliResult<Vec<DlqMessage>> {
        let list = self.client.list_objects_v2().bucket(&self.name).prefix(&self.prefix);
        let list = list.max_keys(count.min(self.page_size) as i32).set_start_after(self.after.clone());
        self.page_size = PAGE_SIZES.1.min(2 * self.page_size);
        let page = retry_briefly(&mut fastrand::Rng::new(), || aws::call(DEADLINE, list.clone().send()))
            .await
            .map_err(|error| self.explain(&error, "s3:ListBucket"))?;
        let mut bytes = 0;
        let objects = page.contents().iter().take_while(|object| {
            let has_room = bytes < WAVE_BYTES;
            bytes += size_of_letter(object).unwrap_or(0);
            has_room
        });
        let downloads = stream::iter(objects).map(|object| self.read(object)).buffered(MOST_CALLS);
        let letters: Vec<_> = downloads.try_collect().await?;
        if let Some(last) = letters.last() {
            self.after = Some(last.id.clone());
        }
        Ok(letters)
    }

    async fn read(&self, object: &Object) -> Result<DlqMessage, String> {
        let key = object.key().unwrap_or_default();
        let json = if size_of_letter(object).is_some() { self.get(key).await? } else { Vec::new() };
        let arrived_at = object.last_modified.and_then(|time| time.try_into().ok());
        Ok(DlqMessage::from_json(&json, key.into(), arrived_at))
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
        for keys in keys.chunks(MAX_KEYS) {
            let objects = keys.iter().map(|key| ObjectIdentifier::builder().key(key).build());
            let objects = Delete::builder().set_objects(Some(objects.collect::<Result<_, _>>()?)).quiet(true);
            let request = self.client.delete_objects().bucket(&self.name).delete(objects.build()?);
            let delete = || async {
                let reply = aws::call(DEADLINE, request.clone().send()).await?;
                let Some(failed) = reply.errors().first() else { return Ok(()) };
                let (code, message) =
                    (failed.code().unwrap_or_default(), failed.message().unwrap_or_default());
                Err(AwsError::of_entry(code, message, false))
            };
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

/// `None` if it is too large to be one.
fn size_of_letter(object: &Object) -> Option<usize> {
    usize::try_from(object.size.unwrap_or(0)).ok().filter(|&size| size <= MAX_LETTER_SIZE)
}
