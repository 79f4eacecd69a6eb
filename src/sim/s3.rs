//! The simulated S3: whole objects, addressed by path.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::Sim;
use super::reply::{Refusal, SimResponse, respond};

pub(super) type Buckets = BTreeMap<String, BucketStore>;

#[derive(Debug, Default)]
pub(super) struct BucketStore {
    objects: BTreeMap<String, Bytes>,
    kms_key: Option<String>,
}

pub(super) fn answer(buckets: &mut Buckets, head: &Parts, body: &[u8]) -> Result<SimResponse, Refusal> {
    if let Some(part) = unsupported_part(head) {
        return Err(Refusal::unsupported(part));
    }
    let method = head.method.as_str();
    let path = percent_decode_str(head.uri.path().trim_start_matches('/')).decode_utf8_lossy();
    let (bucket, key) = path.split_once('/').unwrap_or((&path, ""));
    if (method, key) == ("PUT", "") {
        buckets.entry(bucket.into()).or_default();
    }
    let BucketStore { objects, kms_key } = buckets
        .get_mut(bucket)
        .ok_or_else(|| Refusal::new(404, "NoSuchBucket", "There is no such bucket."))?;
    let content = match (method, key) {
        ("PUT" | "HEAD", "") => None,
        // Of the calls that read a bucket itself, only `GetBucketEncryption` is simulated.
        ("GET", "") if head.uri.query().is_some() => Some(encryption(kms_key.as_deref()).into()),
        (_, "") => return Err(Refusal::unknown(method)),
        ("PUT", _) => objects.insert(key.into(), Bytes::copy_from_slice(body)).and(None),
        ("DELETE", _) => objects.remove(key).and(None),
        ("HEAD", _) if objects.contains_key(key) => None,
        ("GET" | "HEAD", _) => Some(
            objects.get(key).ok_or_else(|| Refusal::new(404, "NoSuchKey", "There is no such key."))?.clone(),
        ),
        _ => return Err(Refusal::unknown(method)),
    };
    let content = content.unwrap_or_default();
    Ok(respond(http::Response::builder().header("content-length", content.len()), content))
}

/// A header or a parameter that makes this more than a call on a whole object.
fn unsupported_part(head: &Parts) -> Option<&str> {
    let mut headers = head.headers.keys().map(|name| name.as_str());
    let header =
        headers.find(|name| name.starts_with("if-") || ["range", "x-amz-copy-source"].contains(name));
    let pairs = head.uri.query().unwrap_or_default().split_terminator('&');
    let mut parameters = pairs.filter_map(|pair| pair.split('=').next());
    // The SDK adds `x-id`, which only names the call.
    header.or(parameters.find(|&name| name != "x-id" && (name != "encryption" || head.method != "GET")))
}

fn encryption(kms_key: Option<&str>) -> String {
    let default = match kms_key {
        Some(key) => format!("<SSEAlgorithm>aws:kms</SSEAlgorithm><KMSMasterKeyID>{key}</KMSMasterKeyID>"),
        None => "<SSEAlgorithm>AES256</SSEAlgorithm>".into(),
    };
    format!(
        "<ServerSideEncryptionConfiguration><Rule><ApplyServerSideEncryptionByDefault>{default}\
         </ApplyServerSideEncryptionByDefault></Rule></ServerSideEncryptionConfiguration>"
    )
}

/// A simulated bucket, from [`Sim::bucket`].
#[derive(Debug, Clone)]
pub struct SimBucket {
    pub(super) sim: Sim,
    pub(super) name: String,
}

impl SimBucket {
    /// Stores an object.
    pub fn put(&self, key: &str, content: impl Into<Bytes>) {
        self.sim
            .world
            .lock()
            .buckets
            .entry(self.name.clone())
            .or_default()
            .objects
            .insert(key.into(), content.into());
    }

    /// Names the bucket's default KMS key. Nothing is encrypted.
    pub fn set_kms_key(&self, key: &str) {
        self.sim.world.lock().buckets.entry(self.name.clone()).or_default().kms_key = Some(key.into());
    }

    /// Every object, by key.
    pub fn objects(&self) -> BTreeMap<String, Bytes> {
        self.sim.world.lock().buckets.get(&self.name).map(|bucket| bucket.objects.clone()).unwrap_or_default()
    }
}
