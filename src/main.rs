use std::process::ExitCode;

fn main() -> ExitCode {
    nodeupd::cli::main(std::env::args_os().collect())
}
