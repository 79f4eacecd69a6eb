//! The dead letters in a queue on a broker.

use super::{DlqMessage, DlqSelection, guard};
use crate::aws::Clients;
use crate::cli::CliResult;
use crate::cli::targets::{NativeQueue, Targets};
use crate::source::admin::QueueBrowser;

const MOST_READ: usize = 100;

pub(super) struct NativeReader<'a> {
    pub queue: NativeQueue<'a>,
    pub browser: Box<dyn QueueBrowser>,
    /// With a tag it makes an id, since a sender may repeat a message's own id or leave it out.
    id_prefix: String,
    /// Dead letters that are kept may yet be deleted, after the pass.
    pub may_delete_kept: bool,
}

impl<'a> NativeReader<'a> {
    pub async fn open(
        clients: &mut Clients,
        targets: &Targets,
        queue: NativeQueue<'a>,
        selection: &DlqSelection,
    ) -> CliResult<Self> {
        if !selection.assume_dlq {
            guard::admit_native(&queue, &targets.mappings)?;
        }
        let browser = queue.server.browse(clients, queue.mapping, &queue.name).await?;
        Ok(Self { queue, browser, id_prefix: format!("{:016x}-", fastrand::u64(..)), may_delete_kept: false })
    }

    pub async fn next(&mut self, count: usize) -> CliResult<Vec<DlqMessage>> {
        let messages = self.browser.next(count.min(MOST_READ)).await?.into_iter();
        let id = |tag| format!("{}{tag}", self.id_prefix);
        Ok(messages.map(|message| DlqMessage::from_broker(id(message.tag), message, &self.queue)).collect())
    }

    pub async fn keep(&mut self, ids: &[String]) -> CliResult<()> {
        if self.may_delete_kept { Ok(()) } else { Ok(self.browser.keep(&self.tags(ids)).await?) }
    }

    pub async fn delete(&mut self, ids: &[String]) -> CliResult<()> {
        Ok(self.browser.delete(&self.tags(ids)).await?)
    }

    fn tags(&self, ids: &[String]) -> Vec<u64> {
        let mut tags: Vec<u64> =
            ids.iter().filter_map(|id| id.strip_prefix(&self.id_prefix)?.parse().ok()).collect();
        tags.sort_unstable();
        tags
    }
}
