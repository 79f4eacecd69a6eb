//! TLS, dead connections and the credential chain, in a real process on real sockets.

use hyper::Version;
use pollwright::sim::{Server, Sim, SimQueue};
use serde_json::json;

use crate::operations::{stand_in, stand_in_with_status};
use crate::support::{Process, Site};
use crate::tls_proxy::{CERTIFICATE, TlsProxy};

/// The short grace keeps polls short too.
const MAPPING: &str = "shutdown_grace = '2s'\n[[mapping]]\nhandler = 'drill'\nqueue = 'jobs'\n";

async fn site(protocol: &str) -> (Site, SimQueue, TlsProxy, Server) {
    let sim = Sim::new();
    let server = sim.serve().await.unwrap();
    let proxy = TlsProxy::start(&server.endpoint_url(), protocol).await;
    (Site::new(&proxy.endpoint, MAPPING), sim.queue("jobs"), proxy, server)
}

fn write_aws_file(site: &Site, name: &str, text: &str) {
    let folder = site.folder.path().join(".aws");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(name), text).unwrap();
}

fn start_without_keys(site: &Site) -> Process {
    let mut command = site.command();
    command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    Process(command.env("AWS_CA_BUNDLE", CERTIFICATE).spawn().unwrap())
}

#[tokio::test]
async fn work_resumes_when_the_open_connections_go_silent_over_either_protocol() {
    let outlast = async |protocol, version| {
        let (site, queue, proxy, _server) = site(protocol).await;
        queue.send_json(&json!({ "id": "a", "sleep_ms": 1000 }));
        let worker = Process(site.command().env("AWS_CA_BUNDLE", CERTIFICATE).spawn().unwrap());
        site.until_events("start", 1).await;
        proxy.silence_open_connections();
        site.until(async || queue.is_empty() && site.log().contains("no reply within")).await;
        queue.send_json(&json!({ "id": "b" }));
        site.until_events("ok", 2).await;
        worker.terminate().await;
        assert_eq!(site.ids("start"), ["a", "b"]);
        assert!(proxy.versions().iter().all(|&used| used == version));
    };
    tokio::join!(outlast("h2", Version::HTTP_2), outlast("http/1.1", Version::HTTP_11));
}

#[tokio::test]
async fn the_profiles_ca_bundle_is_trusted_and_nothing_is_without_one() {
    let (site, queue, proxy, _server) = site("http/1.1").await;
    queue.send_json(&json!({ "id": "a" }));
    let untrusting = site.start();
    site.until(async || site.log().contains("certificate")).await;
    untrusting.terminate().await;
    assert!(proxy.versions().is_empty());

    write_aws_file(&site, "config", &format!("[default]\nca_bundle = {CERTIFICATE}\n"));
    let _worker = site.start();
    site.until_events("ok", 1).await;
}

#[tokio::test]
async fn a_ca_bundle_that_cannot_be_used_is_one_plain_message() {
    let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for content in [None, Some(""), Some(damaged), Some("-----BEGIN CERTIFICATE-----\n")] {
        let (site, _queue, _proxy, _server) = site("http/1.1").await;
        if let Some(content) = content {
            std::fs::write(site.folder.path().join("ca.pem"), content).unwrap();
        }
        let worker = Process(site.command().env("AWS_CA_BUNDLE", "ca.pem").spawn().unwrap());
        assert_eq!(worker.exit_code().await, Some(2));
        let log = site.log();
        assert!(log.lines().count() == 1 && log.contains("cannot use the CA bundle ca.pem"), "{log}");
    }
}

#[tokio::test]
async fn a_rewritten_credentials_file_is_read_again() {
    let (site, queue, proxy, _server) = site("http/1.1").await;
    let write_key = |key| {
        let text = format!("[default]\naws_access_key_id = {key}\naws_secret_access_key = test\n");
        write_aws_file(&site, "credentials", &text);
    };
    write_key("old");
    queue.send_json(&json!({ "id": "a" }));
    let _worker = start_without_keys(&site);
    site.until(async || queue.is_empty()).await;

    let (refuser, _bodies) = stand_in_with_status(403, &[r#"{"__type":"InvalidClientTokenId"}"#]).await;
    proxy.divert("old", &refuser);
    site.until(async || site.log().contains("InvalidClientTokenId")).await;
    write_key("new");
    queue.send_json(&json!({ "id": "b" }));
    site.until(async || queue.is_empty()).await;
}

#[tokio::test]
async fn a_role_is_assumed_through_the_ca_bundle() {
    const ROLE: &str = "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>role</AccessKeyId>\
        <SecretAccessKey>test</SecretAccessKey><SessionToken>test</SessionToken>\
        <Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>";
    let (site, queue, proxy, _server) = site("http/1.1").await;
    let (sts, mut requests) = stand_in(&[ROLE]).await;
    proxy.divert("base", &sts);
    let profiles = "[default]\nrole_arn = arn:aws:iam::000000000000:role/worker\nsource_profile = base\n\
        [profile base]\naws_access_key_id = base\naws_secret_access_key = test\n";
    write_aws_file(&site, "config", profiles);
    queue.send_json(&json!({ "id": "a" }));
    let _worker = start_without_keys(&site);
    site.until_events("ok", 1).await;
    assert!(requests.try_recv().unwrap().starts_with(b"Action=AssumeRole"));
}
