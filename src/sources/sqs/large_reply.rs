//! Reads large replies a few at a time.
//!
//! A hundred polls that were sized for small messages can each bring 10 MiB. Until its turn, a reply
//! waits in the network, where it takes none of the worker's memory.

use std::time::Duration;

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;

use crate::aws::AwsError;
use crate::aws::sqs::consume::read_messages;
use crate::source::Transit;

/// For the wait and the read together. The messages of a reply that is given up come back by themselves.
const DEADLINE: Duration = Duration::from_secs(15);
/// What to expect of a reply that does not give its length.
const LARGEST: usize = crate::aws::sqs::MAX_ENTRIES * crate::aws::sqs::MAX_MESSAGE_SIZE;

pub(super) async fn read(body: SdkBody, transit: &Transit) -> Result<Bytes, AwsError> {
    let length = body.content_length().map(|length| (length as usize).min(LARGEST));
    let reading = async {
        let _turn = transit.enter(length.unwrap_or(LARGEST)).await;
        read_messages(body).await
    };
    let too_slow = |_| AwsError::transient(format!("a large reply was not read within {DEADLINE:?}"));
    tokio::time::timeout(DEADLINE, reading).await.map_err(too_slow)?
}
