//! A table's record as a handler takes it.

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_dynamo::Item;

use super::item::from_item;
use crate::payload::Body;
use crate::record::Failure;

/// Who deletes an item when its time to live is over.
const TTL_PRINCIPAL: &str = "dynamodb.amazonaws.com";

/// One change to one item of a table. `T` is the item and `K` its keys, both without DynamoDB's type tags.
///
/// `O` is the old item. With `()` it is ignored, so an item that did not decode does not spoil its correction too.
///
/// Which items a change has depends on the stream's view type, so tell a deletion by [`kind`](Self::kind).
///
/// ```
/// use pollwright::{Change, ChangeKind, Failure, Record};
///
/// #[derive(serde::Deserialize)]
/// struct Order { cents: u64 }
///
/// async fn index(record: Record<Change<Order>>) -> Result<(), Failure> {
///     let change = record.body;
///     match change.kind {
///         ChangeKind::Remove => println!("{} is gone", change.keys["id"]),
///         _ => println!("{} costs {}", change.keys["id"], change.new_item()?.cents),
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change<T, K = serde_json::Value, O = T> {
    /// What happened to the item.
    pub kind: ChangeKind,
    /// Its partition key, and its sort key if the table has one.
    pub keys: K,
    /// The item as it was. `None` for an insert, and on a stream without old images.
    pub old: Option<O>,
    /// The item as it is now. `None` for a removal, and on a stream without new images.
    pub new: Option<T>,
    /// Whether DynamoDB removed the item because its time to live was over.
    pub is_expiry: bool,
}

/// What happened to an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ChangeKind {
    /// It was put where there was none.
    Insert,
    /// It was replaced or updated.
    Modify,
    /// It was deleted.
    Remove,
}

impl<T, K, O> Change<T, K, O> {
    /// The item as it is now. A removal is rejected. If the stream's view type has no new items, that is no fault of
    /// the change, so the failure is [`unavailable`](Failure::unavailable).
    pub fn new_item(&self) -> Result<&T, Failure> {
        self.new.as_ref().ok_or_else(|| match self.kind {
            ChangeKind::Remove => Failure::reject("a removal has no new item"),
            _ => unfit_view("new", "NEW_IMAGE"),
        })
    }

    /// The item as it was. It fails as [`new_item`](Self::new_item) does, and rejects an insert.
    pub fn old_item(&self) -> Result<&O, Failure> {
        self.old.as_ref().ok_or_else(|| match self.kind {
            ChangeKind::Insert => Failure::reject("an insert has no old item"),
            _ => unfit_view("old", "OLD_IMAGE"),
        })
    }
}

fn unfit_view(role: &str, view_type: &str) -> Failure {
    Failure::unavailable(format!(
        "the stream has no {role} items; it needs {view_type} or NEW_AND_OLD_IMAGES. To skip the rest of one that \
         has been replaced, name the new stream's ARN as `table`"
    ))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChangeJson {
    event_name: ChangeKind,
    dynamodb: ImagesJson,
    user_identity: Option<PrincipalJson>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ImagesJson {
    keys: Item,
    old_image: Option<Item>,
    new_image: Option<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PrincipalJson {
    principal_id: Option<String>,
}

impl<T, K, O> Body for Change<T, K, O>
where
    T: DeserializeOwned + Send + 'static,
    K: DeserializeOwned + Send + 'static,
    O: DeserializeOwned + Send + 'static,
{
    fn decode(bytes: &Bytes) -> Result<Self, Failure> {
        let ChangeJson { event_name: kind, dynamodb: images, user_identity } = ChangeJson::decode(bytes)?;
        let principal = user_identity.and_then(|identity| identity.principal_id);
        Ok(Self {
            kind,
            keys: decode_item(images.keys, "key")?,
            old: images.old_image.map(|item| decode_item(item, "old item")).transpose()?,
            new: images.new_image.map(|item| decode_item(item, "new item")).transpose()?,
            is_expiry: kind == ChangeKind::Remove && principal.as_deref() == Some(TTL_PRINCIPAL),
        })
    }
}

fn decode_item<T: DeserializeOwned>(item: Item, role: &str) -> Result<T, Failure> {
    from_item(item).map_err(|error| {
        let failure = Failure::reject(format!("the {role} does not decode: {error}"));
        if error.to_string().starts_with("missing field") {
            return failure;
        }
        // The error may quote a value. The dead letter may say so, but a log may not.
        failure.logged_as(format!("the {role} does not decode: an attribute does not fit its type"))
    })
}
