//! Large payloads in S3.

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::aws::{self, AwsError, Clients, ErrorKind};
use crate::payload::{Fetched, PayloadStore};
use crate::record::{Error, Failure, Pointer, with_causes};

const DEADLINE: Duration = Duration::from_secs(10);

pub(super) struct S3Store {
    /// Used on the handlers' runtime. The other is the engine's, which may share no connection with it.
    fetcher: aws_sdk_s3::Client,
    deleter: aws_sdk_s3::Client,
    rng: fastrand::Rng,
}

impl S3Store {
    pub fn new(clients: &mut Clients) -> Result<Self, Error> {
        Ok(Self { fetcher: clients.s3(None)?, deleter: clients.s3(None)?, rng: clients.rng.fork() })
    }
}

#[async_trait]
impl PayloadStore for S3Store {
    async fn get(
        &self,
        pointer: &Pointer,
        max_size: usize,
        make_room: &mut (dyn FnMut(usize) -> bool + Send),
    ) -> Result<Fetched, Failure> {
        let make_room = Mutex::new(make_room);
        let attempt = || async {
            let object = aws::call(
                DEADLINE,
                self.fetcher.get_object().bucket(&pointer.bucket).key(&pointer.key).send(),
            )
            .await?;
            let size = object.content_length.and_then(|size| usize::try_from(size).ok());
            let size = size.ok_or_else(|| AwsError::transient("the reply has no length"))?;
            if size > max_size {
                let problem = format!("it has {size} bytes, and `max_buffer` limits a payload to {max_size}");
                return Err(AwsError::new(ErrorKind::BadRequest, problem));
            }
            let _ = pointer.measured.set(size);
            let has_room = make_room.lock()(size);
            if !has_room {
                return Ok(Fetched::NoRoom(size));
            }
            let mut body = Vec::with_capacity(size);
            let mut stream = object.body;
            let silent = |_| AwsError::transient("the download stalled");
            while let Some(chunk) = tokio::time::timeout(DEADLINE, stream.next()).await.map_err(silent)? {
                body.extend_from_slice(&chunk.map_err(|error| AwsError::transient(with_causes(&error)))?);
            }
            Ok(Fetched::Body(body.into()))
        };
        aws::retry_briefly(&mut self.rng.clone(), attempt).await.map_err(|error| {
            let reason = error
                .explain("s3:GetObject", &format!("the payload s3://{}/{}", pointer.bucket, pointer.key));
            match error.kind {
                ErrorKind::Missing | ErrorKind::BadRequest => Failure::reject(reason),
                // Without the permission to list, S3 says the same of a missing object.
                ErrorKind::Denied => Failure::retry(reason),
                _ => Failure::unavailable(reason),
            }
        })
    }

    async fn delete(&self, pointer: &Pointer) -> Result<(), String> {
        let request = self.deleter.delete_object().bucket(&pointer.bucket).key(&pointer.key);
        let reply =
            aws::retry_briefly(&mut self.rng.clone(), || aws::call(DEADLINE, request.clone().send())).await;
        reply
            .map(drop)
            .map_err(|error| error.explain("s3:DeleteObject", &format!("the bucket {}", pointer.bucket)))
    }
}
