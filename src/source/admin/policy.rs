//! What a source tells `policy`.

/// A secret in Secrets Manager.
pub(crate) struct LoginSecret {
    pub arn: String,
    pub kms_key: Option<String>,
}
