//! The `forgeguard` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    forgeguard::cli::main(std::env::args_os())
}
