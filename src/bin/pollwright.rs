//! The operator's command line. It lives in the library, whose private parts it needs.

fn main() -> std::process::ExitCode {
    pollwright::cli::main()
}
