//! The `wasmgrid` command.

/// Blocks are allocated and freed at gigabytes a second. The system's allocator would return each
/// to the kernel, and fault it in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    wasmgrid::cli::main()
}
