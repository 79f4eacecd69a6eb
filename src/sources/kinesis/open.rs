//! Opens a stream: with the KCL's checkpoints the first time, and with a consumer for enhanced fan-out.

use super::StreamSettings;
use super::api::KinesisApi;
use super::kcl::import_kcl;
use super::registration::register;
use crate::record::Error;
use crate::source::{HandlerKind, OpenContext, OpenedSource};
use crate::sources::sharded::StartingPosition;
use crate::sources::sharded::open::ShardedOpening;
use crate::sources::sharded::stream::ShardedStream;

pub(super) async fn open<'a>(
    own: &'a StreamSettings,
    context: OpenContext<'a>,
) -> Result<OpenedSource, Error> {
    let mut found = KinesisApi::find(context.clients, &context.settings.address).await?;
    found.stream.feeds_function = context.handler == HandlerKind::Function;
    let mut opening = ShardedOpening::begin(own, context, found).await?;
    if let (None, Some(StartingPosition::Kcl(kcl_table))) = (&opening.start, &own.starting_position) {
        let rng = &mut opening.context.clients.rng;
        import_kcl(kcl_table, &opening.stream, &opening.listing, &opening.table, rng).await?;
    }
    let start = opening.agree_on_start().await?;
    if own.fan_out {
        let consumer = own.consumer.as_deref().unwrap_or_default();
        let arn = register(&opening.stream, consumer, &mut opening.context.clients.rng).await?;
        opening.stream.consumer_arn = Some(arn.into());
    }
    Ok(opening.finish(start))
}
