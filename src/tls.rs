//! Reading the certificate authorities that a user names.

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::record::AnyError;

/// Adds every certificate in a PEM file, which must have one.
pub(crate) fn add_certificates(roots: &mut RootCertStore, pem: &[u8]) -> Result<(), AnyError> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    if certificates.is_empty() {
        return Err("it holds no PEM certificate".into());
    }
    Ok(certificates.into_iter().try_for_each(|certificate| roots.add(certificate))?)
}
