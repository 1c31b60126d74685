//! The `weirmq` command.

/// Messages are freed in bursts, and often by another thread than made them, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    weirmq::cli::main()
}
