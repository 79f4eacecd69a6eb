//! What the compiler says about a handler of the wrong shape.

use std::path::PathBuf;
use std::process::Command;

/// Compiles a program against the library that this test was built with.
fn compiler_message(handler: &str, method: &str) -> String {
    let dependencies = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let is_library = |path: &PathBuf| {
        path.extension() == Some("rlib".as_ref())
            && path.file_name().unwrap().to_string_lossy().starts_with("libpollwright-")
    };
    let libraries = dependencies.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(is_library);
    let library = libraries.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap();

    let folder = tempfile::tempdir().unwrap();
    let program = format!(
        "use pollwright::*;\n{handler}\nfn main() {{ let _ = Worker::new().{method}(Queue::new(\"q\"), f); }}"
    );
    std::fs::write(folder.path().join("main.rs"), program).unwrap();
    let output = Command::new("rustc")
        .args(["--edition=2024", "--emit=metadata", "--out-dir"])
        .args([folder.path(), &folder.path().join("main.rs")])
        .arg(format!("--extern=pollwright={}", library.display()))
        .arg(format!("-Ldependency={}", dependencies.display()))
        .output();
    // The compiler adds a path to any name that another crate has too.
    String::from_utf8(output.unwrap().stderr).unwrap().replace("pollwright::", "")
}

#[test]
fn a_wrong_signature_is_explained() {
    assert_eq!(compiler_message("async fn f(_: Record<u8>) -> Result<(), Failure> { Ok(()) }", "map"), "");
    for (handler, method, advice) in [
        (
            "fn f(_: Record<u8>) -> Result<(), Failure> { Ok(()) }",
            "map",
            "wrap a synchronous function in `blocking(f)`",
        ),
        (
            "async fn f(_: u8) -> Result<(), Failure> { Ok(()) }",
            "map",
            "expected function signature `fn(Record<_>) -> _`",
        ),
        (
            "async fn f(_: u8, _: Record<u8>) -> Result<(), Failure> { Ok(()) }",
            "map",
            "expected function that takes 1 argument",
        ),
        (
            "async fn f(_: Vec<Record<u8>>) -> Result<(), Failure> { Ok(()) }",
            "map",
            "expected function signature `fn(Record<_>) -> _`",
        ),
        (
            "async fn f(_: Record<u8>) -> Result<(), Failure> { Ok(()) }",
            "map_batch",
            "expected function signature `fn(Vec<",
        ),
        ("async fn f(_: Record<u8>) -> std::io::Result<()> { Ok(()) }", "map", "Result<(), Failure>"),
        (
            "struct Order; async fn f(_: Record<Order>) -> Result<(), Failure> { Ok(()) }",
            "map",
            "derive `serde::Deserialize`",
        ),
    ] {
        let message = compiler_message(handler, method);
        assert!(message.contains(advice), "{handler} gave:\n{message}");
    }
}
