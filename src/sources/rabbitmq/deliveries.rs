//! What a quorum queue's count of returns says about a message, and how to stay under its limit.
//!
//! The queue counts each time that it takes a message back, whatever the cause, and drops the message past its
//! delivery limit. A copy that is published to the queue starts again from zero.

use crate::source::{Redelivery, Suspicion};

/// RabbitMQ 4's limit, for a queue that sets none.
const DEFAULT_LIMIT: u32 = 20;
/// One return may be a deploy's. From the next, a message runs apart from others like it.
const SUSPECT_AT: u32 = 2;
/// The innocent have had six rounds in which to finish by then.
const BLAME_AT: u32 = 8;
const CERTAIN_AT: u32 = 12;
/// In an ordered queue every deploy counts, so blame comes only this far short of the limit.
const ORDERED_MARGIN: u32 = 5;

#[derive(Debug, Clone, Copy)]
pub(super) struct DeliveryLimit {
    most_returns: Option<u32>,
    is_ordered: bool,
    /// There is somewhere to dead-letter a message that kills its worker.
    can_blame: bool,
}

impl DeliveryLimit {
    /// `declared` is the queue's own limit, which is negative for none.
    pub fn new(declared: Option<i64>, major_version: Option<u32>, is_ordered: bool, can_blame: bool) -> Self {
        let is_before_4 = major_version.is_some_and(|version| version < 4);
        let most_returns = match declared.map(u32::try_from) {
            Some(Ok(limit)) => Some(limit),
            // RabbitMQ 3.13 takes a negative limit as one that is already spent.
            Some(Err(_)) => (is_before_4 && declared < Some(0)).then_some(0),
            None => (!is_before_4).then_some(DEFAULT_LIMIT),
        };
        Self { most_returns, is_ordered, can_blame }
    }

    /// `None` if there is no limit.
    #[cfg(feature = "cli")]
    pub fn most_returns(&self) -> Option<u32> {
        self.most_returns
    }

    /// Whether the queue drops a message the first time that a worker fails to settle it.
    pub fn allows_no_return(&self) -> bool {
        self.most_returns == Some(0)
    }

    /// Whether a message that has just arrived is replaced by a copy before it runs. That loses its place, so in
    /// an ordered queue it waits until the only other outcome is to lose the message.
    pub fn must_renew(&self, returns: u32) -> bool {
        let renew_at = |most: u32| match most {
            _ if !self.is_ordered => most / 2,
            // A return in reserve is for a delivery that is lost on its way. A low limit has none to spare.
            ..BLAME_AT => most,
            _ => most - 1,
        };
        self.most_returns.is_some_and(|most| returns >= renew_at(most).max(1))
    }

    /// Whether a message may be given back as it is, which keeps its place and costs one return.
    pub fn may_return(&self, returns: u32) -> bool {
        returns == 0 && self.most_returns.is_none_or(|most| most >= 2)
    }

    /// `returns` includes those of the copies before this one. `is_explained` if this worker has just lost a
    /// connection, which raises counts too.
    pub fn judge(&self, returns: u32, is_explained: bool) -> Redelivery {
        let (blame_at, certain_at) = match self.most_returns {
            // An outage raises the count too, and with no limit the message is safe where it is.
            None if self.is_ordered => (u32::MAX, u32::MAX),
            Some(most) if self.is_ordered => (most.saturating_sub(ORDERED_MARGIN).max(BLAME_AT), u32::MAX),
            _ => (BLAME_AT, CERTAIN_AT),
        };
        let suspicion = match returns {
            _ if returns < SUSPECT_AT || !self.can_blame => return Redelivery::default(),
            _ if returns < blame_at || is_explained => Suspicion::Some,
            _ if returns < certain_at => Suspicion::Strong,
            _ => Suspicion::Certain,
        };
        Redelivery { left: None, suspicion, round: returns + 1 - SUSPECT_AT }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(condition: impl Fn(u32) -> bool) -> Option<u32> {
        (0..100).find(|&returns| condition(returns))
    }

    #[test]
    fn a_message_is_renewed_before_the_limit_that_its_broker_has() {
        for (declared, version, is_ordered, renewed_at) in [
            (None, 4, false, Some(10)),
            (None, 4, true, Some(19)),
            (None, 3, false, None),
            (Some(-1), 4, false, None),
            (Some(3), 3, false, Some(1)),
            (Some(3), 4, true, Some(3)),
        ] {
            let limit = DeliveryLimit::new(declared, Some(version), is_ordered, true);
            assert_eq!(first(|returns| limit.must_renew(returns)), renewed_at, "{limit:?}");
        }
    }

    #[test]
    fn an_ordered_queue_with_no_limit_blames_nothing() {
        let limit = DeliveryLimit::new(Some(-1), Some(4), true, true);
        assert_eq!(first(|returns| limit.judge(returns, false).suspicion >= Suspicion::Strong), None);
    }

    #[test]
    fn crashes_lead_to_blame_within_the_default_limit_and_lost_connections_never_do() {
        for (is_ordered, can_blame, is_explained, blamed_at) in [
            (false, true, false, Some(8)),
            (true, true, false, Some(15)),
            (false, true, true, None),
            (false, false, false, None),
        ] {
            let limit = DeliveryLimit::new(None, Some(4), is_ordered, can_blame);
            assert_eq!(
                first(|returns| limit.judge(returns, is_explained).suspicion >= Suspicion::Strong),
                blamed_at
            );
        }
    }
}
