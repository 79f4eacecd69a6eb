//! Finds the streams that a table had between two others.

use aws_sdk_dynamodbstreams::Client;

use super::address::TableAddress;
use crate::aws::{self, AwsError, Clients, START_DEADLINE, retry_briefly};
use crate::record::Error;

pub(super) const LIST_STREAMS: &str = "dynamodb:ListStreams";

/// The ARNs of the table's streams that were turned on after this one and have not expired, oldest first.
///
/// DynamoDB lists only the caller's own tables, so there are none for a table of another account.
pub(super) async fn streams_after(
    clients: &mut Clients,
    region: &str,
    arn: &str,
) -> Result<Vec<String>, Error> {
    let TableAddress { name, .. } = arn.parse().map_err(Error::settings)?;
    let client = clients.dynamodb_streams(region)?;
    Ok(later_than(arn, streams_of(&client, &name, &mut clients.rng).await?))
}

pub(super) async fn streams_of(
    client: &Client,
    table: &str,
    rng: &mut fastrand::Rng,
) -> Result<Vec<String>, Error> {
    match retry_briefly(rng, || list_streams(client, table)).await {
        Err(error) if error.kind == aws::ErrorKind::Missing => Ok(Vec::new()),
        listed => {
            let purpose =
                format!("every resource (*), to find what replaces the stream of the table {table}");
            listed.map_err(|error| error.to_error(LIST_STREAMS, &purpose))
        }
    }
}

async fn list_streams(client: &Client, table: &str) -> Result<Vec<String>, AwsError> {
    let mut arns = Vec::new();
    let mut after = None;
    loop {
        let request = client.list_streams().table_name(table).set_exclusive_start_stream_arn(after.clone());
        let page = aws::call(START_DEADLINE, request.send()).await?;
        arns.extend(page.streams.into_iter().flatten().filter_map(|stream| stream.stream_arn));
        match page.last_evaluated_stream_arn {
            None => return Ok(arns),
            next if next == after => return Err(AwsError::transient("a page of streams had no new one")),
            next => after = next,
        }
    }
}

/// An ARN ends in the time at which its stream was turned on, so one table's ARNs sort by age.
fn later_than(arn: &str, mut listed: Vec<String>) -> Vec<String> {
    let table_of = |arn: &str| arn.split_once("/stream/").map(|(table, _)| table.to_owned());
    listed.retain(|other| table_of(other) == table_of(arn) && **other > *arn);
    listed.sort();
    listed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_tables_later_streams_follow_and_the_oldest_comes_first() {
        let listed = ["a/stream/4", "b/stream/3", "a/stream/1", "a/stream/3", "a/stream/2"];
        assert_eq!(later_than("a/stream/2", listed.map(String::from).into()), ["a/stream/3", "a/stream/4"]);
    }
}
